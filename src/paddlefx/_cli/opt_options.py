"""The command line of pfx-opt."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from paddlefx._pipeline import CPU, GPU, PIPELINES, load_passes, resolve
from paddlefx.paddle_dialect.ops.fused.declaration import Device
from paddlefx.paddle_dialect.passes import PASSES, Pass

SEPARATOR = "// -----"
_TO_LINALG = "convert-paddle-to-linalg"
_SWITCHES = {
    "--print-locations": "print each op's source line to stdout, as a saved file has it",
    "--print-ir-after-all": "print the module to stderr after each pass",
    "--pass-statistics": "print to stderr what fired, and why each near match was refused",
    "--split-input-file": f"treat the parts between '{SEPARATOR}' lines as separate inputs",
    "--verify-diagnostics": "check errors against '// expected-error {{text}}' comments",
}


@dataclass
class Options(argparse.Namespace):
    input: str = "-"
    output: str = "-"
    emit: str = "mlir"
    flags: list[str] = field(default_factory=list)
    own_passes: dict[str, Pass] = field(default_factory=dict)
    print_locations: bool = False
    print_ir_after_all: bool = False
    pass_statistics: bool = False
    split_input_file: bool = False
    verify_diagnostics: bool = False

    @property
    def file(self) -> str:
        return "<stdin>" if self.input == "-" else self.input

    @property
    def passes(self) -> list[Pass]:
        return resolve([self.own_passes.get(f, f) for f in self.flags if f != _TO_LINALG])

    @property
    def lowers(self) -> bool:
        return _TO_LINALG in self.flags

    @property
    def device(self) -> Device | None:
        """The device that a pipeline's flag has named."""
        return "gpu" if GPU.name in self.flags else "cpu" if CPU.name in self.flags else None


def parse_options(argv: Sequence[str] | None) -> Options:
    # The user's own passes have flags too, so their files are read first.
    loader = argparse.ArgumentParser(prog="pfx-opt", add_help=False, allow_abbrev=False)
    summary = "give a flag to each pass in this Python file's list PASSES"
    loader.add_argument("--load-passes", metavar="FILE", type=Path, action="append", help=summary)
    options = Options()
    for path in loader.parse_known_args(argv)[0].load_passes or ():
        options.own_passes |= load_passes(path)
    parser = _parser(loader, options.own_passes)
    parser.parse_args(argv, options)
    if _TO_LINALG in options.flags[:-1]:
        parser.error(f"--{_TO_LINALG} must be the last pass: the others work on the paddle dialect")
    if options.emit != "mlir" and (options.lowers or options.split_input_file):
        parser.error(f"--emit {options.emit} takes one module of the paddle dialect")
    if options.emit == "paddle" and options.output == "-":
        parser.error("--emit paddle writes several files: name them with -o")
    return options


def _parser(loader: argparse.ArgumentParser, own: dict[str, Pass]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pfx-opt",
        usage="pfx-opt [input] [--pass ...] [-o output] [options]",
        description="Read a module of the paddle dialect, run passes on it, and write the result.",
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=40, width=120),
        parents=[loader],
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("input", nargs="?", default="-", help="a .mlir file, a saved Paddle model, or -")
    add("-o", dest="output", help="write here, with the weights beside it, and not to stdout")
    forms = "mlir", "paddle", "dot", "svg"
    add("--emit", choices=forms, help="paddle: a model for Paddle Inference; dot, svg: a picture")
    for flag, summary in _SWITCHES.items():
        add(flag, action="store_true", help=summary)
    summaries = {name: each.summary for name, each in (PASSES | PIPELINES | own).items()}
    summaries[_TO_LINALG] = "lower to linalg, tensor, arith and math; must come last"
    add = parser.add_argument_group("passes, run in the order given").add_argument
    for name, summary in summaries.items():
        summary = summary.replace("%", "%%")
        add(f"--{name}", dest="flags", action="append_const", const=name, help=summary)
    return parser
