"""Reading text as people save it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import safetensors

from paddlefx.paddle_dialect.support.errors import Origin, PaddlefxError
from paddlefx.paddle_dialect.text.limits import MOST_TEXT_BYTES


@contextmanager
def reporting(action: str, path: Path) -> Iterator[None]:
    """Turn a failure to "read" or "write" into one message."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, safetensors.SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise PaddlefxError(f"cannot {action} this file: {cause}", Origin(str(path))) from None


def followed(path: Path) -> Path:
    """The file that a link leads to. Any other path stays as the user spelt it."""
    return Path(os.path.realpath(path)) if os.path.islink(path) else path


def _decode(data: bytes, file: str) -> str:
    """Text as editors save it: UTF-8 or UTF-16, with any line ending."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        place = Origin(file, before.count("\n") + 1, len(before) - before.rfind("\n"))
        raise PaddlefxError("this is not UTF-8 or UTF-16 text", place) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, most_bytes: int = MOST_TEXT_BYTES) -> str:
    with reporting("read", path), path.open("rb") as stream:
        return read_stream(stream, str(path), most_bytes)


def read_stream(stream: BinaryIO, file: str, most_bytes: int = MOST_TEXT_BYTES) -> str:
    data = stream.read(most_bytes + 1)
    require_moderate_size(len(data), file, most_bytes)
    return _decode(data, file)


def require_moderate_size(size: int, file: str, most_bytes: int = MOST_TEXT_BYTES) -> None:
    if size > most_bytes:
        raise PaddlefxError(f"a program may take up to {most_bytes >> 20} MB", Origin(file))
