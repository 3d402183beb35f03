import re
from pathlib import Path

import pytest

import paddlefx
from paddlefx.paddle_dialect.parsing import parse

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/fx.md"])
def test_the_code_runs_compiled(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = paddlefx.stats().graph_runs
    exec("\n".join(blocks(page, "python")), {"__name__": "manual"})
    assert paddlefx.stats().graph_runs > before


def test_the_architecture_page_shows_real_code():
    source = "".join(
        file.read_text("utf-8")
        for folder in ("paddle_dialect", "lowering")
        for file in (ROOT / folder).rglob("*.py")
    )
    for block in blocks("docs/architecture.md", "python"):
        for definition in block.strip().split("\n\n\n"):
            assert definition.startswith("PASSES") or definition in source
    (text,) = blocks("docs/architecture.md", "mlir")
    assert "paddle.matmul" in str(parse(text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_public_name_is_documented():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in paddlefx.__all__ if not re.search(rf"`{name}\b", page)] == []
