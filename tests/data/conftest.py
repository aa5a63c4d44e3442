import pytest


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty cache folder."""
    folder = tmp_path_factory.mktemp("empty-cache")
    monkeypatch.setenv("HSBENCH_CACHE", str(folder))
    return folder
