import importlib
import importlib.util
import random
import zlib

import numpy as np
import pytest


def seed_from(name):
    """Seed every global generator, so that what `name` draws does not depend on what ran before."""
    seed = zlib.crc32(name.encode())
    random.seed(seed)
    np.random.seed(seed)
    if importlib.util.find_spec("paddle"):
        importlib.import_module("paddle").seed(seed)


def pytest_collectstart(collector):
    if isinstance(collector, pytest.Module):
        seed_from(collector.path.name)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    seed_from(fixturedef.argname)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    seed_from(item.name)


@pytest.fixture(autouse=True, scope="session")
def kernel_cache(tmp_path_factory):
    """Tests share a kernel cache of their own, and leave the user's alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PADDLEFX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_addoption(parser):
    help = "run native code with inaccessible pages round every buffer"
    parser.addoption("--guard-pages", action="store_true", help=help)
    help = "run the cuda back end on the real GPU, and not in Triton's interpreter"
    parser.addoption("--gpu", action="store_true", help=help)
    help = "also compile each interpreted kernel for this compute capability, such as 90"
    parser.addoption("--capability", type=int, help=help)


@pytest.fixture(autouse=True)
def guard_pages_if_asked(request, monkeypatch):
    if request.config.getoption("--guard-pages"):
        from harness import guard_pages  # which imports Paddle

        guard_pages.install(monkeypatch)


@pytest.fixture(autouse=True)
def gpu_if_needed(request, monkeypatch):
    """For the tests in cuda/, and any whose parameter `backend` is "cuda"."""
    parameters = getattr(getattr(request.node, "callspec", None), "params", {})
    if request.path.parent.name == "cuda" or parameters.get("backend") == "cuda":
        from harness import interpreted_gpu

        if not request.config.getoption("--gpu"):
            interpreted_gpu.install(monkeypatch, request.config.getoption("--capability"))
