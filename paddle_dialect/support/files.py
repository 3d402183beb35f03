"""Reading text as people save it, and writing a file either in full or not at all."""

import codecs
import os
import shutil
import uuid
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
    except (OSError, safetensors.SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise PaddlefxError(f"cannot {action} this file: {cause}", Origin(str(path))) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` once it is written in full."""
    target = path.resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    with reporting("write", path):
        try:
            yield scratch
            with scratch.open("rb") as written:
                os.fsync(written.fileno())
            if target.is_file():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        with reporting("write", path):
            path.write_text(text, "utf-8")
        return
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8")


def _decode(data: bytes, file: str) -> str:
    """Text as editors save it: UTF-8 or UTF-16, with any line ending."""
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding)
        place = Origin(file, before.count("\n") + 1, len(before) - before.rfind("\n"))
        raise PaddlefxError("this is not UTF-8 or UTF-16 text", place) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encoding_of(data: bytes) -> str:
    """A program starts with an ASCII character, so UTF-16 shows even without its mark."""
    if data.startswith(codecs.BOM_UTF16_BE) or data[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if data.startswith(codecs.BOM_UTF16_LE) or data[1:2] == b"\0" else "utf-8"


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
