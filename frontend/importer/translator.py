"""The script that `legacy` runs: translator.py MODEL TRANSLATION REPORT."""

import contextlib
import json
import re
import resource
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_MOST_BYTES = 3 << 30


class Refused(Exception):
    """Why the model cannot be translated."""


def translate(model: Path, translation: Path) -> list[str]:
    """Write the program in the current format, and return the names in its weights file."""
    try:
        import paddle

        from paddlefx.frontend.importer import upgrades
    except ImportError as error:
        raise Refused(f"reading a .pdmodel needs PaddlePaddle: {error}") from None

    data = model.read_bytes()
    _limit_resources(seconds=min(300, 10 + 30 * len(data) / 2**20))
    program = _checked(data, paddle.__version__)
    try:
        translated = paddle.pir.translate_to_pir(upgrades.upgrade(data))
        paddle.base.core.serialize_pir_program(translated, str(translation))
        text = translation.read_text("utf-8", "replace")
        translation.write_text(json.dumps(json.loads(text, object_hook=upgrades.unwrap)), "utf-8")
    except Exception as error:
        raise Refused(_cause(str(error))) from None
    variables = (variable for block in program.blocks for variable in block.vars)
    return [v.name for v in variables if v.persistable and v.type.type == v.type.DENSE_TENSOR]


def _limit_resources(seconds: float) -> None:
    """A damaged program may send Paddle into a loop, or have it allocate without end."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    with contextlib.suppress(OSError, ValueError):  # there is no /proc, or a lower limit already
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + _MOST_BYTES,) * 2)


def _checked(data: bytes, version: str) -> Any:
    from paddle.base.proto.framework_pb2 import ProgramDesc

    program = ProgramDesc()
    try:
        program.ParseFromString(data)
    except Exception:
        raise Refused("this is not a .pdmodel, or it is truncated or damaged") from None
    if not program.blocks or not program.IsInitialized():
        raise Refused("this is not a .pdmodel, or it is truncated or damaged")
    # Paddle 2.4.1 writes 2004001. A build from source calls itself 0.0.0.
    written = divmod(program.version.version // 1000, 1000)
    if written > tuple(map(int, re.findall(r"\d+", version)[:2])) > (0, 0):
        raise Refused(f"Paddle {written[0]}.{written[1]} saved this, and {version} is installed")
    _check_blocks(program.blocks)
    return program


def _check_blocks(blocks: Any) -> None:
    """They must form a tree: Paddle would follow a cycle for ever."""
    pending, unused = [0], set(range(1, len(blocks)))
    for outer in pending:
        for position, op in enumerate(blocks[outer].ops, 1):
            for inner in _blocks_of(op):
                if inner not in unused:
                    place = f"op {position} of block {outer}"
                    raise Refused(f"the program is damaged: {place} cannot hold block {inner}")
                unused.remove(inner)
                pending.append(inner)


def _blocks_of(op: Any) -> Iterator[int]:
    from paddle.base.proto.framework_pb2 import BLOCK

    for attribute in op.attrs:
        yield from [attribute.block_idx] if attribute.type == BLOCK else attribute.blocks_idx


def _cause(message: str) -> str:
    if unknown := re.search(r"Op (\S+) should have corresponding OpInfo", message):
        return f"unknown op {unknown[1]!r}: the installed Paddle cannot translate it"
    summary = message.rpartition("Error Message Summary:")[2].strip("-\n ")
    return f"Paddle cannot translate this program: {' '.join(summary.split())[:300]}"


def main(model: Path, translation: Path, report: Path) -> None:
    outcome: dict[str, object]
    try:
        outcome = {"stored": translate(model, translation)}
    except Refused as error:
        outcome = {"error": str(error)}
    except OSError as error:
        outcome = {"error": f"cannot read this file: {error.strerror}"}
    report.write_text(json.dumps(outcome), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
