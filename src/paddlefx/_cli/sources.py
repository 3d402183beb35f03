"""The files that a command reads, which its output must not replace."""

from pathlib import Path

from paddlefx.frontend import importer
from paddlefx.paddle_dialect.support.errors import PaddlefxError
from paddlefx.paddle_dialect.text import storage


def files_read(model: Path) -> list[Path]:
    if not importer.is_saved_model(model):
        return storage.files_of(model)
    try:
        saved = importer.locate(model)
    except PaddlefxError:  # which reading it will report
        return []
    return [saved.program, *([saved.weights] if saved.weights else saved.program.parent.iterdir())]
