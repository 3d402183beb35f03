"""A program saved in an earlier release must always load. Never regenerate these files.

`format_1/classifier.mlir` and its weights were written by `paddlefx.export(...).save`.
`results.npz` holds inputs, at other sizes than the export saw, and eager Paddle's results for them.
A new format gets a folder of its own beside this one.
"""

from pathlib import Path

import numpy as np
import pytest

import paddlefx
from paddlefx._cli.opt import main as pfx_opt

PROGRAM = Path(__file__).parent / "format_1" / "classifier.mlir"


def assert_gives_the_stored_results(program, rows):
    with np.load(PROGRAM.with_name("results.npz")) as file:
        stored = {name: array[:rows] for name, array in file.items()}
    results = program(stored["image"], ids=stored["ids"])
    assert list(results) == ["probabilities", "label"]
    np.testing.assert_allclose(results["probabilities"], stored["probabilities"], 1e-5, strict=True)
    np.testing.assert_array_equal(results["label"], stored["label"], strict=True)


@pytest.mark.filterwarnings("error:paddlefx")
@pytest.mark.parametrize("backend", ["native", "paddle", "reference"])
def test_it_loads_and_gives_the_stored_results(backend):
    program = paddlefx.load(PROGRAM, backend)
    for rows in (3, 1):
        assert_gives_the_stored_results(program, rows)


def test_pfx_opt_reads_it(tmp_path):
    assert pfx_opt([str(PROGRAM), "--cpu-pipeline", "-o", str(tmp_path / "fused.mlir")]) == 0
    assert_gives_the_stored_results(paddlefx.load(tmp_path / "fused.mlir", "reference"), 3)
