"""Damages programs and their weights. Each must load, or get one message with its place.

python dev.py fuzz mlir_fuzz 0 20000
"""

import contextlib
import functools
import random
import re
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from fuzz.graph_fuzz import WildSample
from harness.processes import memory_left
from paddlefx._runtime.pipelines import optimize
from paddlefx.paddle_dialect import Module
from paddlefx.paddle_dialect.support.errors import PaddlefxError
from paddlefx.paddle_dialect.text import storage

PATIENCE = 5
"""Seconds of processor time."""

TOKENS = re.compile(r'"[^"\n]*"|[%@]?[A-Za-z_][\w.]*|%\d+|-?\d+(?:\.\d+)?|\S')
NUMBERS = re.compile(r"(?<![%\w.])-?\d+(?:\.\d+)?|(?<=x)\d+")
ODD_NUMBERS = [-1, 0, 1, 2, 7, -9, 10**9, 2**31, 2**63 - 1, -(2**63), 10**30, 0.5, "1.0e999"]
ODD_WORDS = re.findall(
    r"\S+",
    'none true nan -inf [] [[]] "" "\\ " ? * @main %0 %x %0#1 index i1 i64 f16 ui8 complex<f32> '
    "bool int64 ^bb0: loc( { } < > ( ) , : = -> #a !t 名 \0 func.return paddle.parameter",
)


@functools.cache
def _written_programs():
    files = sorted(Path(__file__).parents[3].glob("filecheck/**/*.mlir"))
    parts = [part for file in files for part in file.read_text().split("// -----")]
    return [re.sub(r"(?m)^\s*//.*\n", "", part) for part in parts if "func.func" in part]


def _damaged_text(text, dice):
    pattern = dice.choice([TOKENS, NUMBERS])
    tokens = list(pattern.finditer(text)) or list(re.finditer("", text))
    (start, end), other = dice.choice(tokens).span(), dice.choice(tokens)[0]
    if pattern is NUMBERS:
        return text[:start] + str(dice.choice(ODD_NUMBERS)) + text[end:]
    lines = text.splitlines(keepends=True)
    match dice.randrange(8):
        case 0:
            return text[: dice.randrange(len(text) + 1)]
        case 1:
            line = lines.pop(dice.randrange(len(lines)))
            lines.insert(dice.randrange(len(lines) + 1), line * dice.randrange(3))
            return "".join(lines)
        case 2:
            return text[:start] + text[start + 1 :]
    return text[:start] + dice.choice([other, other, "", dice.choice(ODD_WORDS)]) + text[end:]


def damaged_bytes(data, dice):
    start = dice.randrange(len(data))
    middle = dice.choice([b"", dice.randbytes(1), bytes([data[start] ^ 1]), bytes(8)])
    return data[:start] + middle + dice.choice([b"", *[data[start + max(len(middle), 1) :]] * 5])


def write_damaged(seed, path):
    dice, weights = random.Random(seed), storage.weights_path(path)
    weights.unlink(missing_ok=True)
    if seed % 2:
        path.write_text(dice.choice(_written_programs()))
    else:
        storage.save(Module([WildSample(seed).graph]), path)
    victim = dice.choice([path, weights]) if weights.exists() else path
    if victim is weights or dice.random() < 0.1:
        victim.write_bytes(damaged_bytes(victim.read_bytes(), dice))
    else:
        path.write_text(_damaged_text(path.read_text(), dice))


class TooSlow(BaseException):
    pass


def _give_up(*_):
    raise TooSlow


@contextlib.contextmanager
def impatient():
    signal.signal(signal.SIGVTALRM, _give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


@impatient()
def check(seed, folder):
    """What loads must also go through the passes and print."""
    write_damaged(seed, path := folder / "model.mlir")
    try:
        module = storage.load(path)
        for graph in module.graphs:
            optimize(graph, [random.Random(seed).choice(["native-pipeline", "gpu-pipeline"])])
        module.text()
    except PaddlefxError as error:
        assert "\n" not in str(error) and len(str(error)) < 1000, str(error)[:1000]
        assert error.origin.line or error.origin.file.endswith(".safetensors"), error
        return "refused"
    return "loaded"


def main(start, stop):
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder, memory_left(2 << 30):
        for seed in range(start, stop):
            try:
                tally[check(seed, Path(folder))] += 1
            except (Exception, TooSlow) as error:
                print(f"FAIL {seed} {error!r:.200}", flush=True)
                tally["failed"] += 1
    print(dict(tally))
    return bool(tally["failed"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
