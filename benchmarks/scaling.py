"""Time and memory of pfx-opt on an encoder with BERT's 12 layers, and with ten times as many.

The layers are narrow, so that the figures count ops and not weights.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import paddle
from paddle import nn
from tabulate import tabulate

import paddlefx
from paddlefx._cli import opt

DEPTHS = 12, 120
COMMANDS = (
    "model.mlir -o out.mlir",
    "model.mlir --gpu-pipeline -o out.mlir",
    "model.mlir --native-pipeline --convert-paddle-to-linalg -o out.mlir",
    "model.json -o out.mlir",
)
# Importing is left out of the figures.
MEASURED = """
import re, sys, time, paddlefx.lowering.reference, paddlefx._cli.opt as opt
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
start, before = time.process_time(), peak()
assert opt.main(sys.argv[1:]) == 0
print(f"{time.process_time() - start:.2f} s, {(peak() - before) / 1024:.0f} MB")
"""


def save_encoder(depth: int, folder: Path) -> int:
    """Returns the number of ops."""
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"), depth)
    model.eval()
    program = paddlefx.export(model, paddle.ones([2, 5, 8]))
    program.save(text := folder / "model.mlir")
    opt.main([str(text), "--emit", "paddle", "-o", str(folder / "model")])
    return text.read_text().count(" = paddle.")


def measure(command: str, folder: Path) -> str:
    words = [sys.executable, "-c", MEASURED, *command.split()]
    return subprocess.check_output(words, cwd=folder, text=True).strip()


def main() -> None:
    columns = {"pfx-opt": list(COMMANDS)}
    for depth in DEPTHS:
        with tempfile.TemporaryDirectory() as name:
            count = save_encoder(depth, Path(name))
            columns[f"{count} ops"] = [measure(command, Path(name)) for command in COMMANDS]
    print(tabulate(columns, "keys", "github"))


if __name__ == "__main__":
    main()
