"""Machine code kept between processes, one file for each kernel.

The cache only ever saves time: whatever goes wrong with it, the kernel is compiled afresh.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

MOST_BYTES = 256 << 20
_DIGEST_BYTES = hashlib.sha256().digest_size


def cached(key: bytes, compile_afresh: Callable[[], bytes]) -> bytes:
    """`key` must cover all that the code depends on."""
    folder = _private_folder()
    if folder is None:
        return compile_afresh()
    file = folder / f"{key.hex()}.o"
    code = _read(file, key)
    if code is None:
        code = compile_afresh()
        with contextlib.suppress(OSError):
            _write(file, _seal(key, code) + code)
            # Listing the folder is slow, so about one write in 32 does it.
            if key[0] % 32 == 0:
                trim(folder)
    return code


def _private_folder() -> Path | None:
    """What is in it gets executed, so nobody else may be able to write there."""
    try:
        chosen = os.environ.get("PADDLEFX_CACHE_DIR")
        if chosen == "":
            return None
        caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(chosen or Path(caches) / "paddlefx") / "kernels"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):  # the latter if there is no home
        return None
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return folder if status.st_uid == os.geteuid() and not is_shared else None


def _seal(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()


def _read(file: Path, key: bytes) -> bytes | None:
    try:
        content = file.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        file.touch()  # marks it as recently used
    code = content[_DIGEST_BYTES:]
    return code if content[:_DIGEST_BYTES] == _seal(key, code) else None


def _write(file: Path, content: bytes) -> None:
    descriptor, scratch = tempfile.mkstemp(dir=file.parent)
    try:
        with open(descriptor, "wb") as stream:
            stream.write(content)
        os.replace(scratch, file)
    finally:
        Path(scratch).unlink(missing_ok=True)


def trim(folder: Path) -> None:
    """Delete the files that were used longest ago, until the rest fit."""
    entries = []
    for file in folder.iterdir():
        with contextlib.suppress(OSError):  # another process may be trimming too
            entries.append((file.stat(), file))
    total = 0
    for status, file in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES:
            file.unlink(missing_ok=True)
