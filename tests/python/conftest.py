import pytest


@pytest.fixture(autouse=True, scope="session")
def kernel_cache(tmp_path_factory):
    """Tests share a kernel cache of their own, and leave the user's alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PADDLEFX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
