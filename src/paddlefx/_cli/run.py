"""pfx-run: run a saved model, time it, or check that passes keep the results of many."""

from collections.abc import Sequence

from paddlefx._cli.diagnostics import guarded
from paddlefx._cli.run_check import check_models
from paddlefx._cli.run_model import run_model
from paddlefx._cli.run_options import RunOptions, parse_options
from paddlefx.lowering.host.threads import set_num_threads
from paddlefx.paddle_dialect.support.errors import PaddlefxError
from paddlefx.paddle_dialect.support.paddle_version import is_paddle_installed, require_paddle


def main(argv: Sequence[str] | None = None) -> int:
    return guarded("pfx-run", lambda: _run(parse_options(argv)))


def _run(options: RunOptions) -> int:
    if (options.check or options.bench) and is_paddle_installed():
        try:
            require_paddle()  # once, and not in each forked process
        except ImportError as error:
            raise PaddlefxError(str(error)) from None
    if options.threads:
        set_num_threads(options.threads)
    if options.check:
        return check_models(options)
    return guarded(str(options.models[0]), lambda: run_model(options))
