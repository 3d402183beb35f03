"""No command and no `save` loses a file, or pairs a program with another's weights."""

import io
import itertools
import multiprocessing
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import paddle
import pytest
import safetensors.numpy
from paddle import nn

import paddlefx
from harness.processes import child, disk_full_after, exit_code
from harness.saved_models import save
from paddlefx import PaddlefxError
from paddlefx._checking.isolation import isolated
from paddlefx._cli import opt, run
from paddlefx.paddle_dialect.text import storage

X = np.ones((1, 2), "float32")
ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """a.mlir and b.mlir, with other weights and activations, and Paddle's model.json."""
    folder = tmp_path_factory.mktemp("originals")
    paddle.seed(0)
    for name, activation in {"a": nn.Sigmoid(), "b": nn.Tanh()}.items():
        (net := nn.Sequential(nn.Linear(2, 2), activation)).eval()
        paddlefx.export(net, paddle.to_tensor(X)).save(folder / f"{name}.mlir")
    save(nn.Linear(2, 2), folder, x=[1, 2])
    np.save(folder / "x.npy", X)
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "copy"))


def command(line):
    name, *words = line.split()
    if name == "pfx-run":
        return run.main([*words, "--backend", "reference"])
    return opt.main(words)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def result_of(path):
    return paddlefx.load(path, "reference")(X).tolist()


def assert_refused(line, reason, capsys):
    before = contents()
    assert command(line) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert reason in message and message.endswith("nothing was written")
    assert contents() == before


REFUSED = {
    "pfx-opt model.json --fc-fuse -o model.json": "is an input",
    "pfx-opt model --emit paddle -o model": "is an input",
    "pfx-opt a.mlir --const-fold -o a.mlir": "is an input",
    "pfx-opt a.mlir --const-fold -o a": "a.safetensors: error: this file is an input",
    "pfx-opt a.mlir --convert-paddle-to-linalg -o ./a.mlir": "is an input",
    "pfx-opt a.mlir --emit dot -o a.safetensors": "is an input",
    "pfx-run --check model.json --json model.json": "is an input",
    "pfx-run a.mlir -o a.mlir": "is an input",
    "pfx-run a.mlir --input x.npy -o x.npy": "is an input",
    "pfx-opt a.mlir -o fast.json": "not MLIR text: use .mlir",
    "pfx-opt a.mlir --emit dot -o b.mlir": "this ending is for MLIR text",
    "pfx-run a.mlir -o model.pdiparams": "this ending is for one of Paddle's files",
    "pfx-run --check a.mlir --json model.json": "holds a Paddle program",
    "pfx-run --check a.mlir --json config.json": "holds other JSON",
    "pfx-opt a.mlir -o train.py": "holds something else",
    "pfx-opt a.mlir -o b": "b.mlir uses these weights",
    "pfx-opt a.mlir -o .": "this is a folder",
    "pfx-opt a.mlir --emit paddle -o config": "holds other JSON",
    "pfx-opt a.mlir --emit paddle -o model": "model.pdiparams: error: paddlefx did not write",
}


@pytest.mark.parametrize("line", REFUSED)
def test_an_output_that_would_lose_a_file(line, capsys):
    Path("config.json").write_text('{"layers": 2}')
    Path("train.py").write_text("import paddle")
    assert_refused(line, REFUSED[line], capsys)


@pytest.mark.parametrize("metadata", [None, {"format": "pt"}, {"checksum": "sha256:00"}])
def test_a_checkpoint_that_nobody_named(metadata, capsys):
    safetensors.numpy.save_file({"w": X}, "model.safetensors", metadata)
    assert_refused("pfx-opt model.json -o model.mlir", "paddlefx did not write", capsys)
    with pytest.raises(PaddlefxError, match=r"model\.safetensors: paddlefx did not write"):
        paddlefx.load("a.mlir").save("model.mlir")


def test_weights_that_another_paddle_program_uses(capsys):
    legacy = Path(__file__).parents[1] / "importer" / "legacy"
    Path("old").mkdir()
    for ending in ("pdmodel", "pdiparams"):
        shutil.copy(legacy / f"decoder.{ending}", f"old/inference.{ending}")
    assert_refused("pfx-opt old --cpu-pipeline --emit paddle -o old", "is an input", capsys)
    assert_refused("pfx-opt a.mlir --emit paddle -o old", "inference.pdmodel uses", capsys)


WRITERS = {
    "out.mlir": "pfx-opt {} -o out.mlir",
    "out.safetensors": "pfx-opt {} -o out.mlir",
    "out.json": "pfx-opt {} --emit paddle -o out",
    "out.pdiparams": "pfx-opt {} --emit paddle -o out",
    "out.npy": "pfx-run {} -o out.npy",
    "arrays": "pfx-run {} -o arrays",
    "picture": "pfx-opt {} --emit dot -o picture",
    "lowered": "pfx-opt {} --convert-paddle-to-linalg -o lowered",
}


@pytest.mark.parametrize("file", WRITERS)
def test_our_own_files_are_replaced_unless_they_are_read_only(file, capsys):
    assert command(WRITERS[file].format("a.mlir")) == 0
    first = Path(file).read_bytes()
    assert command(WRITERS[file].format("b.mlir")) == 0
    assert Path(file).read_bytes() != first
    Path(file).chmod(0o444)
    assert_refused(WRITERS[file].format("a.mlir"), "read-only", capsys)


def test_a_parameter_that_safetensors_cannot_name():
    layer = nn.Layer()
    layer.add_parameter("__metadata__", paddle.create_parameter([2], "float32"))
    layer.forward = lambda x: x * layer._parameters["__metadata__"]
    with pytest.raises(PaddlefxError, match="cannot hold a parameter named __metadata__"):
        paddlefx.export(layer, paddle.ones([2])).save("m.mlir")
    assert not Path("m.mlir").exists()


@pytest.mark.parametrize("way", ["redirected", "piped", "piped_unmarked", "printed"])
@pytest.mark.parametrize("are_ours", [True, False])
def test_text_never_runs_with_another_models_weights(way, are_ours, capsys, monkeypatch):
    assert command("pfx-opt a.mlir --fc-fuse -o fast.mlir") == 0
    fast, weights = Path("fast.mlir"), Path("fast.safetensors")
    if way == "redirected":
        assert command("pfx-opt b.mlir --fc-fuse") == 0
        fast.write_text(capsys.readouterr().out)
    elif way == "printed":
        fast.write_text(str(paddlefx.load("b.mlir")))
    else:
        text = Path("b.mlir").read_text() if way == "piped" else str(storage.load(Path("b.mlir")))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert command("pfx-opt --fc-fuse -o fast.mlir") == 0
    if not are_ours and way != "piped_unmarked":
        safetensors.numpy.save_file(safetensors.numpy.load_file("a.safetensors"), weights)
    with pytest.raises(PaddlefxError, match=r"not saved with fast\.mlir"):
        paddlefx.load(fast)
    if way != "piped_unmarked":
        shutil.copy("b.safetensors", weights)
        np.testing.assert_allclose(result_of(fast), result_of("b.mlir"), 1e-6)


@pytest.mark.parametrize(("line", "start"), [("pfx-run", b"PK"), ("pfx-opt", b"builtin.module")])
def test_pipes_and_standard_output_are_written_through(line, start, capsysbinary):
    os.mkfifo("pipe")
    before = contents()
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert command(f"{line} a.mlir -o pipe") == 0
        assert pipe.read().startswith(start)
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)
    capsysbinary.readouterr()
    assert command(f"{line} a.mlir -o -") == 0
    assert capsysbinary.readouterr().out.startswith(start)
    with open("log", "ab") as log:
        log.write(b"earlier")
        log.flush()
        assert command(f"{line} a.mlir -o /dev/fd/{log.fileno()}") == 0
    assert contents().keys() - before.keys() == {Path("log")}
    assert Path("log").read_bytes().startswith(b"earlier" + start)


def test_weights_are_beside_the_target_of_a_link():
    Path("v1").mkdir()
    assert command("pfx-opt a.mlir -o v1/a.mlir") == 0
    Path("latest.mlir").symlink_to("v1/a.mlir")
    assert result_of("latest.mlir") == result_of("a.mlir")
    assert command("pfx-opt b.mlir -o latest.mlir") == 0
    assert result_of("v1/a.mlir") == result_of("latest.mlir") == result_of("b.mlir")
    assert Path("latest.mlir").is_symlink() and not Path("latest.safetensors").exists()


def test_a_pair_whose_files_are_linked_one_by_one():
    expected = result_of("a.mlir")
    for blob, name in enumerate(["a.mlir", "a.safetensors"]):
        Path(name).symlink_to(Path(name).rename(f"blob{blob}"))
    assert result_of("a.mlir") == expected


def test_a_paddle_model_behind_links(capsys):
    assert command("pfx-opt a.mlir --emit paddle -o v1") == 0
    Path("latest.json").symlink_to("v1.json")
    assert_refused("pfx-opt b.mlir --emit paddle -o latest", "must be one too", capsys)
    Path("latest.pdiparams").symlink_to("v1.pdiparams")
    assert command("pfx-opt b.mlir --emit paddle -o latest") == 0
    assert result_of("v1.json") == result_of("latest.json") == result_of("b.mlir")


PAIRS = {"k.mlir": "pfx-opt {} -o k.mlir", "k.json": "pfx-opt {} --emit paddle -o k"}


def stop_at_rename(number, stop, monkeypatch):
    rename, count = Path.replace, itertools.count()
    monkeypatch.setattr(
        Path, "replace", lambda *paths: stop() if next(count) == number else rename(*paths)
    )


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("file", PAIRS)
def test_an_interrupted_save_leaves_one_whole_model(file, number, monkeypatch):
    assert command(PAIRS[file].format("a.mlir")) == 0
    names = contents().keys()
    stop_at_rename(number, interrupt, monkeypatch)
    command(PAIRS[file].format("b.mlir"))
    is_committed = file == "k.mlir" and number >= 2
    assert result_of(file) == result_of("b.mlir" if is_committed else "a.mlir")
    assert contents().keys() - {Path("k.safetensors.new")} == names


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("file", PAIRS)
def test_a_killed_save_mixes_nothing_and_the_next_clears_up(file, number, monkeypatch):
    def killed():
        stop_at_rename(number, lambda: os.kill(os.getpid(), signal.SIGKILL), monkeypatch)
        command(PAIRS[file].format("b.mlir"))

    assert command(PAIRS[file].format("a.mlir")) == 0
    names = contents().keys()
    assert exit_code(killed) == (0 if (file, number) == ("k.mlir", 3) else -signal.SIGKILL)
    if file == "k.mlir" or Path(file).exists():
        assert result_of(file) in (result_of("a.mlir"), result_of("b.mlir"))
    assert command(PAIRS[file].format("b.mlir")) == 0
    assert result_of(file) == result_of("b.mlir")
    assert contents().keys() == names


@pytest.mark.parametrize("file", PAIRS)
def test_a_full_disk_changes_nothing(file):
    assert command(PAIRS[file].format("a.mlir")) == 0
    before = contents()
    with disk_full_after(100), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", io.StringIO())
        assert command(PAIRS[file].format("b.mlir")) == 1
    assert contents() == before


def test_of_two_writers_the_last_wins_whole():
    modules = [storage.load(Path(name)) for name in ("a.mlir", "b.mlir")]
    barrier = multiprocessing.get_context("fork").Barrier(2, timeout=60)

    def save_often(module):
        for _ in range(40):
            barrier.wait()
            storage.save(module, Path("m.mlir"))
            barrier.wait()
            assert len(storage.load(Path("m.mlir")).weights) == 2

    with child(lambda: save_often(modules[0])) as other:
        save_often(modules[1])
        other.join(60)
        assert other.exitcode == 0


def test_saved_text_holds_no_absolute_path(monkeypatch):
    program = paddlefx.export(lambda x: nn.functional.normalize(x) + 1, paddle.to_tensor(X))
    assert '"test_writing.py":' in str(program) and '"/' not in str(program)
    assert command(f"pfx-opt {Path('model.json').absolute()} -o m.mlir") == 0
    assert '"model.json":' in (text := Path("m.mlir").read_text()) and '"/' not in text
    monkeypatch.chdir(ROOT)
    assert '"tests/python/hardening/test_writing.py":' in str(program)


def test_an_emitted_model_keeps_the_check_on_a_varying_size():
    example = paddlefx.varying(paddle.ones([4]), 0)
    paddlefx.export(lambda x: x * 2 if x.shape[0] > 2 else x * 3, example).save("m.mlir")
    assert command("pfx-opt m.mlir --cpu-pipeline --emit paddle -o k") == 0
    config = paddle.inference.Config("k.json", "k.pdiparams")
    predictor = paddle.inference.create_predictor(config)
    for model in (paddle.jit.load("k"), paddlefx.load("k"), lambda x: predictor.run([x])[0]):
        assert model(paddle.ones([3])).tolist() == [2] * 3
        with pytest.raises(ValueError, match=r"(?i)assert"):
            model(paddle.ones([2]))


def test_a_worker_ends_with_its_command():
    reader, writer = multiprocessing.Pipe(duplex=False)

    def hang(announce):
        writer.send("started")
        time.sleep(90)

    def check():
        multiprocessing.current_process()._config["daemon"] = False
        isolated(hang, 90)

    with child(check) as process:
        writer.close()
        assert reader.recv() == "started"
        process.terminate()
        assert reader.poll(60)
        with pytest.raises(EOFError):  # which comes once no process holds the other end
            reader.recv()


@pytest.mark.parametrize("tool", ["pfx-opt", "pfx-run"])
def test_ctrl_c_while_a_command_imports(tool):
    Path("xdsl.py").write_text("raise KeyboardInterrupt")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([".", *sys.path])}
    line = [sys.executable, ROOT / "tools" / tool, "a.mlir"]
    done = subprocess.run(line, env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_files_that_get_a_message_of_their_own(capsys):
    Path("empty.mlir").touch()
    assert command("pfx-opt empty.mlir") == 1
    assert capsys.readouterr().err == "empty.mlir: error: this file is empty\n"
    deep = f"tensor<{'1x' * 10}f32>"
    body = f"%0 = paddle.tanh %x : {deep} func.return %0 : {deep}"
    Path("deep.mlir").write_text(f"func.func @main(%x: {deep}) -> {deep} {{ {body} }}")
    assert run.main(["deep.mlir", "--backend", "paddle"]) == 1
    assert "up to 9 dimensions" in capsys.readouterr().err


def test_an_ending_in_capitals():
    expected = result_of("model.json")
    Path("model.json").rename("M.JSON")
    Path("model.pdiparams").rename("M.PDIPARAMS")
    assert result_of("M.JSON") == expected
