"""A program saved in an earlier release must always load. Never regenerate these files.

`format_1/classifier.mlir` and its weights were written by `paddlefx.export(...).save`.
`results.npz` holds inputs, at other sizes than the export saw, and eager Paddle's results for them.
`make.py` wrote the others, whose locations were then cut down to file names.
A new format gets a folder of its own beside this one.
"""

import shutil
from pathlib import Path

import numpy as np
import paddle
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


@pytest.mark.filterwarnings("error:paddlefx")
@pytest.mark.parametrize("backend", ["native", "paddle", "reference"])
@pytest.mark.parametrize("name", ["assuming", "looping", "counting", "nesting", "narrow"])
def test_each_feature_opens_whole_and_can_be_saved_over(name, backend, tmp_path):
    folder = shutil.copytree(PROGRAM.parent, tmp_path / "copy", copy_function=shutil.copyfile)
    file = folder / f"{name}.mlir"
    with np.load(file.with_suffix(".npz")) as stored:
        x, *expected = stored.values()
    program = paddlefx.load(file, backend)
    program.save(file)
    for each in (program, paddlefx.load(file, backend)):
        leaves = paddle.utils.flatten([each(x), each(x)])
        arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
        for got, wanted in zip(arrays, expected, strict=True):
            np.testing.assert_allclose(got, wanted, 1e-5, strict=True)


def test_the_assumptions_and_the_structure_are_kept():
    x = np.ones((2, 2), "float32")
    with pytest.raises(ValueError, match="was exported for"):
        paddlefx.load(PROGRAM.with_name("assuming.mlir"), "reference")(x)
    result = paddlefx.load(PROGRAM.with_name("nesting.mlir"), "reference")(x)
    assert list(result) == ["pair", "name", "mean"] and result["name"] == "net"
    assert type(result["pair"]) is tuple and result["pair"][1][1:] == [None]
