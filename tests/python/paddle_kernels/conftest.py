import shutil

import pytest

from harness import stand_in_kernels
from paddlefx.lowering.paddle import graphs, selection
from paddlefx.paddle_dialect.ops.fused.declaration import AMPERE


@pytest.fixture
def cpu_as_gpu(monkeypatch):
    monkeypatch.setattr(graphs, "device_of", lambda place: "gpu")
    monkeypatch.setattr(graphs, "capability_of", lambda place: AMPERE)
    monkeypatch.setattr(selection, "is_registered", lambda kernel, device, dtype: True)


@pytest.fixture(scope="session")
def stand_in_library(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    return stand_in_kernels.build(tmp_path_factory.mktemp("stand_ins"))


@pytest.fixture
def stand_ins(stand_in_library, cpu_as_gpu):
    with stand_in_kernels.StandIns(stand_in_library) as installed:
        yield installed
