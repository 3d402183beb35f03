"""Runs each .mlir file's RUN lines, with the pfx-opt and filecheck of this Python."""

import os
import sysconfig
from pathlib import Path

import lit.formats

config = globals()["config"]
config.name = "paddlefx"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = str(Path(config.test_source_root).parents[1] / "build" / "lit")
config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
config.environment["OPENBLAS_NUM_THREADS"] = "1"
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
