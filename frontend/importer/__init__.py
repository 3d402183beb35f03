"""Saved Paddle models as modules of the dialect. Every file is checked, and none is unpickled.

Paddle itself is needed only to translate a legacy .pdmodel, which it does in another process.
"""

import os
from pathlib import Path

from paddlefx.frontend.importer import legacy, pir_json
from paddlefx.frontend.importer.builder import build
from paddlefx.frontend.importer.files import SavedModel, find_models, is_saved_model, locate
from paddlefx.frontend.importer.pdiparams import read_weights
from paddlefx.paddle_dialect import Module

__all__ = ["SavedModel", "find_models", "import_model", "is_saved_model", "locate"]


def import_model(path: str | os.PathLike[str]) -> Module:
    """`path` is a .json or .pdmodel file, its name without the ending, or its folder."""
    model = locate(Path(path))
    program = (legacy if model.is_legacy else pir_json).read(model.program)
    return build(program, read_weights(model, program.stored))
