import shutil

import pytest

from hsbench.data.catalog import load_dataset


@pytest.mark.parametrize("task", ["rgb", "cassi"])
@pytest.mark.parametrize("read", ["first", "later"])
def test_reading_cave(benchmark, real_data, tmp_path, monkeypatch, read, task):
    cache = tmp_path / "cache"
    monkeypatch.setenv("HSBENCH_CACHE", str(cache))

    def load():
        return load_dataset("cave", task, data=real_data / "cave")

    def set_up():
        if read == "first":
            shutil.rmtree(cache, ignore_errors=True)
        else:
            load()

    assert len(benchmark.pedantic(load, setup=set_up, rounds=3).test) == 6
    shutil.rmtree(cache)
