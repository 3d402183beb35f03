"""pfx-run: run a saved model, time it, or check that passes keep the results of many."""

import warnings
from collections.abc import Sequence

from paddlefx._cli.diagnostics import guarded
from paddlefx._cli.run_options import parse_options
from paddlefx._paddle.version import require_paddle
from paddlefx.paddle_dialect.support.errors import PaddlefxError


def main(argv: Sequence[str] | None = None) -> int:
    return guarded("pfx-run", lambda: _main(argv))


def _main(argv: Sequence[str] | None) -> int:
    options = parse_options(argv)
    try:
        with warnings.catch_warnings(action="ignore"):  # Paddle misses a compiler cache
            require_paddle()
    except ImportError as error:
        raise PaddlefxError(str(error)) from None
    # These import Paddle, which --help and a wrong flag need not wait for.
    from paddlefx._cli.run_check import check_models
    from paddlefx._cli.run_model import run_model
    from paddlefx.lowering.cpu import set_num_threads

    if options.threads:
        set_num_threads(options.threads)
    if options.check:
        return check_models(options)
    return guarded(str(options.models[0]), lambda: run_model(options))
