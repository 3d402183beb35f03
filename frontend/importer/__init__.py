"""Saved Paddle models as modules of the dialect. Every file is checked, and none is unpickled.

Paddle itself is needed only to translate a legacy .pdmodel, which it does in another process.
"""

import os
from collections import ChainMap
from pathlib import Path

from paddlefx.frontend.importer import legacy, pir_json
from paddlefx.frontend.importer.builder import build
from paddlefx.frontend.importer.files import SavedModel, find_models, is_saved_model, locate
from paddlefx.frontend.importer.pdiparams import read_weights
from paddlefx.paddle_dialect import Module
from paddlefx.paddle_dialect.support.errors import PaddlefxError

__all__ = ["SavedModel", "find_models", "import_model", "is_saved_model", "locate"]


def import_model(path: str | os.PathLike[str]) -> Module:
    """`path` is a .json or .pdmodel file, its name without the ending, or its folder."""
    model = locate(Path(path))
    read = (legacy if model.is_legacy else pir_json).read
    program = read(model.program)
    try:
        arrays = read_weights(model, program.stored)
    except PaddlefxError:
        if not model.other_methods:
            raise
        others = (read(method.program).stored for method in model.other_methods)
        arrays = read_weights(model, ChainMap(program.stored, *others))
    return build(program, arrays)
