import pytest


@pytest.fixture(autouse=True, scope="session")
def kernel_cache(tmp_path_factory):
    """Tests share a kernel cache of their own, and leave the user's alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PADDLEFX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_addoption(parser):
    help = "run native code with inaccessible pages round every buffer"
    parser.addoption("--guard-pages", action="store_true", help=help)


@pytest.fixture(autouse=True)
def guard_pages_if_asked(request, monkeypatch):
    if request.config.getoption("--guard-pages"):
        from harness import guard_pages  # which imports Paddle

        guard_pages.install(monkeypatch)
