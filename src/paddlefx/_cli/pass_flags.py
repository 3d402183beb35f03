"""The flags that choose passes, which pfx-opt and pfx-run share."""

import argparse
import runpy
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path

from paddlefx.paddle_dialect.passes import PASSES, Pass
from paddlefx.paddle_dialect.passes.pipelines import PIPELINES
from paddlefx.paddle_dialect.support.errors import Origin, PaddlefxError


def parser_with_passes(
    prog: str, usage: str, description: str, argv: Sequence[str] | None
) -> tuple[argparse.ArgumentParser, dict[str, Pass]]:
    """A parser, and the user's own passes. These have flags too, so their files are read first."""
    loader = argparse.ArgumentParser(prog=prog, add_help=False, allow_abbrev=False)
    summary = "give a flag to each pass in this Python file's list PASSES"
    loader.add_argument("--load-passes", metavar="FILE", type=Path, action="append", help=summary)
    own: dict[str, Pass] = {}
    for path in loader.parse_known_args(argv)[0].load_passes or ():
        own |= _load_passes(path)
    parser = argparse.ArgumentParser(
        prog=prog,
        usage=usage,
        description=description,
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=40, width=120),
        parents=[loader],
        allow_abbrev=False,
    )
    return parser, own


def _load_passes(path: Path) -> dict[str, Pass]:
    """Run a user's Python file, and return the passes in its list `PASSES` by name."""
    try:
        listed = runpy.run_path(str(path)).get("PASSES")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        origin = Origin(str(path), (lines[-1] if lines else getattr(error, "lineno", 0)) or 0)
        raise PaddlefxError(f"{type(error).__name__}: {error}", origin) from error
    if not isinstance(listed, list | tuple) or not all(isinstance(p, Pass) for p in listed):
        raise PaddlefxError("this file must set PASSES to a list of passes", Origin(str(path)))
    for each in listed:
        if each.name in PASSES or each.name in PIPELINES:
            raise PaddlefxError(f"there is a pass {each.name!r} already", Origin(str(path)))
    return {each.name: each for each in listed}


def add_pass_flags(
    parser: argparse.ArgumentParser,
    own: dict[str, Pass],
    extra: Mapping[str, str] | None = None,
) -> None:
    """Each flag appends its name to the option `flags`. `extra` holds further names' summaries."""
    summaries = {name: each.summary for name, each in (PASSES | PIPELINES | own).items()}
    add = parser.add_argument_group("passes, run in the order given").add_argument
    for name, summary in {**summaries, **(extra or {})}.items():
        summary = summary.replace("%", "%%")
        add(f"--{name}", dest="flags", action="append_const", const=name, help=summary)
