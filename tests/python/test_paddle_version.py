import subprocess
import sys
import types

import pytest

from paddlefx.paddle_dialect.support.paddle_version import require_paddle


def test_missing_paddle_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", None)
    with pytest.raises(ImportError, match=r"not installed.*pip install"):
        require_paddle()


@pytest.mark.parametrize("version", ["2.6.2", "3.2.9"])
def test_old_paddle_is_named(monkeypatch, version):
    monkeypatch.setitem(sys.modules, "paddle", types.SimpleNamespace(__version__=version))
    with pytest.raises(ImportError, match=f"3.3 or later, not {version}.*pip install"):
        require_paddle()


def test_importing_paddlefx_does_not_import_paddle():
    code = "import sys, paddlefx; sys.exit('paddle' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
