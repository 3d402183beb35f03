import pathlib

import numpy as np
import pytest

from paddlefx import PaddlefxError
from paddlefx.paddle_dialect import DType, Graph, Module, Tensor, ops
from paddlefx.paddle_dialect.ir.weights import Stored
from paddlefx.paddle_dialect.ops.structural import constant_array, constant_of
from paddlefx.paddle_dialect.support.errors import Origin
from paddlefx.paddle_dialect.text import storage
from paddlefx.paddle_dialect.text.parsing import parse


def scaled_by(value, name="scale"):
    graph = Graph()
    x = graph.add_input([graph.sizes.dimension(), 2], DType.FLOAT32, "x")
    with graph.building(Origin('模型 "a".py', 3, 1, "块.0")):
        weight = Stored(np.full(2, value, "float32"))
        scale = graph.add_parameter(name, weight, Tensor([2], DType.FLOAT32))
        graph.set_outputs([ops.reshape(x * scale, [x.shape[0] * 2])])
    return Module([graph])


def scale_of(path):
    return storage.load(path).main.weights.array("scale").tolist()


@pytest.mark.parametrize("dtype", [d for d in DType if d.is_float], ids=str)
def test_floats_keep_their_bits_through_text(dtype):
    special = [np.inf, -np.inf, np.nan, 0.0, -0.0, 1e-7, 0.1, 60000.0]
    noise = np.random.default_rng(0).standard_normal(200) * 10.0 ** np.linspace(-4, 4, 200)
    array = np.concatenate([special, noise]).astype(dtype.numpy)
    graph = Graph()
    with graph.building():
        graph.set_outputs([constant_of(array)])
    (parsed,) = parse(str(Module([graph]))).main.outputs
    assert constant_array(parsed).tobytes() == array.tobytes()


def test_names_and_locations_stay_text():
    text = str(scaled_by(1.0, name='权重"\n} // %x'))
    parsed = parse(text)
    assert str(parsed) == text
    assert list(parsed.main.parameters) == ['权重"\n} // %x']
    assert {node.origin for node in parsed.main.nodes()} == {Origin('模型 "a".py', 3, 1, "块.0")}


def test_weights_go_beside_the_text(tmp_path):
    storage.save(scaled_by(2.0), tmp_path / "m.mlir")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.mlir", "m.safetensors"]
    assert scale_of(tmp_path / "m.mlir") == [2.0, 2.0]


@pytest.mark.parametrize(("renames", "expected"), [(0, 1.0), (1, 1.0), (2, 2.0)])
def test_a_save_that_is_cut_short_leaves_a_whole_program(tmp_path, monkeypatch, renames, expected):
    storage.save(scaled_by(1.0), tmp_path / "m.mlir")
    rename, allowed = pathlib.Path.replace, iter(range(renames))

    def failing(source, target):
        if next(allowed, None) is None:
            raise OSError(28, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(pathlib.Path, "replace", failing)
    with pytest.raises(PaddlefxError, match="No space left"):
        storage.save(scaled_by(2.0), tmp_path / "m.mlir")
    assert scale_of(tmp_path / "m.mlir") == [expected] * 2


def test_weights_of_another_save_are_refused(tmp_path):
    storage.save(scaled_by(1.0), tmp_path / "a.mlir")
    storage.save(scaled_by(2.0), tmp_path / "b.mlir")
    (tmp_path / "b.safetensors").replace(tmp_path / "a.safetensors")
    with pytest.raises(PaddlefxError, match=r"a\.safetensors: .* not saved with a\.mlir"):
        storage.load(tmp_path / "a.mlir")


@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: data[:-1] + b"\x01"])
def test_damaged_weights_are_refused(tmp_path, damage):
    storage.save(scaled_by(1.0), tmp_path / "m.mlir")
    file = tmp_path / "m.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(PaddlefxError, match=r"m\.safetensors: "):
        storage.load(tmp_path / "m.mlir")


def test_a_newer_format_is_named():
    text = str(scaled_by(1.0)).replace("version = 1", "version = 99").replace("func.func", "???")
    with pytest.raises(PaddlefxError, match=r"m\.mlir:1:\d+: this file has format 99"):
        parse(text, "m.mlir")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_as_editors_save_it(tmp_path, encoding):
    text = str(scaled_by(1.0))
    edited = "// 注释\r\n" + text.replace("\n", "\r\n").replace("  ", "\t").rstrip()
    (tmp_path / "m.mlir").write_bytes(edited.encode(encoding))
    assert str(storage.load(tmp_path / "m.mlir")) == text
