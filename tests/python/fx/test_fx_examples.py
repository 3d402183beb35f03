"""Each example ends in assertions of its own."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
EXAMPLES = sorted((ROOT / "examples" / "fx").glob("*.py"))
TUTORIAL = (ROOT / "docs" / "fx.md").read_text("utf-8")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out
    assert example.name in TUTORIAL


def test_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)), {"__name__": "tutorial"}
    )
    assert "Conv2D" in (tmp_path / "block.dot").read_text("utf-8")
