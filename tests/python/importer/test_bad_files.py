import pickle
import shutil
from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle.base.proto.framework_pb2 import ProgramDesc

import paddlefx
from harness.saved_models import floats, save, save_small_net
from paddlefx import PaddlefxError
from paddlefx.frontend.importer import import_model

LEGACY = Path(__file__).with_name("legacy")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_small_net(tmp_path_factory.mktemp("net")).parent


@pytest.fixture
def model(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "copy"))


def refusal(path):
    with pytest.raises(PaddlefxError) as caught:
        import_model(path)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:-5], "truncated: it ends at byte"),
        (lambda data: b"", "truncated: it ends at byte 0"),
        (lambda data: data + data[:40], "belong to another model: 40 bytes follow"),
        (lambda data: b"\x07" + data[1:], "damaged before byte 12"),
        (lambda data: pickle.dumps({"weight": data}), "a pickle from paddle.save"),
    ],
)
def test_damaged_weights(model, change, cause):
    weights = model / "model.pdiparams"
    weights.write_bytes(change(weights.read_bytes()))
    assert refusal(model).startswith(f"{weights}: ")
    assert cause in refusal(model)


def test_missing_weights(model):
    (model / "model.pdiparams").unlink()
    assert refusal(model) == f"{model / 'model.pdiparams'}: the model's weights file is missing"


def test_another_models_weights(model, tmp_path):
    other = save(paddle.nn.Linear(2, 5), tmp_path, x=[1, 2])
    shutil.copy(other.with_suffix(".pdiparams"), model)
    assert "is float32[5] here, and float32[8] in the program" in refusal(model)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version":4', '"version":9', "has format 9, and paddlefx reads up to 4"),
        ('"1.relu"', '"1.frobnicate"', "model.json:17: unknown op 'frobnicate'"),
        ('"1.relu"', '"3.my_relu"', "unknown op 'custom_op.my_relu'"),
        ('"1.fetch"', '"0.shadow_output"', "has no outputs"),
        ('"magic":"pir"', '"magic":"no"', "not a program that Paddle saved"),
        ('"I":[{"%":', '"I":[{"%":999', "which has no value here"),
        ('"0.a_i32"', '"0.a_new"', "expected an attribute"),
        ("},[-1,3,-1,-1]", f"}},[{2**62},3,-1,-1]", "more elements than an int64 can count"),
        ('"regions":[', '"regions":' + "[" * 10**5, "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_damaged_program(model, old, new, cause):
    program = model / "model.json"
    program.write_text(program.read_text().replace(old, new, 1))
    assert cause in refusal(model)


def test_a_truncated_program(model):
    program = model / "model.json"
    program.write_text(program.read_text()[:3000])
    assert refusal(model).startswith(f"{program}:1:")


def test_folders_without_one_model(model, tmp_path):
    assert "no .json or .pdmodel program here" in refusal(tmp_path)
    assert "no such file, folder or model" in refusal(tmp_path / "absent.json")
    shutil.copy(model / "model.json", model / "second.json")
    assert "several models; name one: model.json, second.json" in refusal(model)


def _with_a_cycle(data):
    program = ProgramDesc.FromString(data)
    attributes = [each for block in program.blocks for op in block.ops for each in op.attrs]
    [each for each in attributes if each.name == "sub_block"][-1].block_idx = 0
    return program.SerializeToString()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:1001], "truncated or damaged"),
        (lambda data: data.replace(b"\x1a\x04tanh", b"\x1a\x04tanq"), "unknown op 'tanq'"),
        (_with_a_cycle, "cannot hold block 0"),
    ],
)
def test_a_damaged_legacy_program(tmp_path, change, cause):
    (tmp_path / "a.pdmodel").write_bytes(change((LEGACY / "decoder.pdmodel").read_bytes()))
    assert cause in refusal(tmp_path)


CARELESS_TRANSLATOR = """
import pathlib, sys
from paddlefx.frontend.importer import translator
limit = translator._limit_resources
translator._limit_resources = lambda seconds: limit(seconds / 20)
translator._check_blocks = id
translator.main(*map(pathlib.Path, sys.argv[1:]))
"""


def test_a_translation_that_never_ends_is_stopped(tmp_path, monkeypatch):
    (script := tmp_path / "careless.py").write_text(CARELESS_TRANSLATOR)
    monkeypatch.setattr("paddlefx.frontend.importer.legacy._TRANSLATOR", script)
    (tmp_path / "a.pdmodel").write_bytes(_with_a_cycle((LEGACY / "decoder.pdmodel").read_bytes()))
    assert "takes too long" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"picture": floats(1, 3, 4, 4)}, r"takes 1 inputs \(image: .*'picture'"),
        ({"image": floats(1, 4, 4, 4)}, r"image must be tensor<\?x3x\?x\?xf32>, not .*\[1, 4, 4"),
        ({"image": np.ones((1, 3, 4, 4))}, "image must be .* not float64"),
    ],
)
def test_wrong_inputs(original, inputs, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        paddlefx.load(original, "reference")(**inputs)
