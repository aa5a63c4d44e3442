"""These tests take minutes, so they run only when they are named: `pytest tests/simulated`."""

import multiprocessing
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch
from simulated import worker

HERE = Path(__file__).parent


def pytest_ignore_collect(config):
    named = (config.invocation_params.dir / argument.partition("::")[0] for argument in config.args)
    return None if any(path.resolve().is_relative_to(HERE.resolve()) for path in named) else True


@pytest.fixture(scope="session")
def runtime(tmp_path_factory):
    triton = pytest.importorskip("triton")
    if not torch.version.cuda:
        pytest.skip("the simulated GPU needs a CUDA build of torch")
    if torch.cuda.is_available():
        pytest.skip("there is a real GPU: run `make gpu-check`")
    if not shutil.which("gcc"):
        pytest.skip("the simulated GPU needs gcc")
    library = tmp_path_factory.mktemp("runtime") / "runtime.so"
    # Structures must be laid out as in torch's own CUDA release. Triton has the headers that it lacks.
    own = Path(torch.__file__).parents[1].glob("nvidia/*/include/driver_types.h")
    folders = [*(file.parent for file in own), Path(triton.__file__).parent / "backends/nvidia/include"]
    headers = [f"-I{folder}" for folder in folders]
    as_driver = "-Wl,-soname,libcuda.so.1"  # which torch opens by that name
    subprocess.run(
        ["gcc", "-shared", "-fPIC", as_driver, *headers, HERE / "runtime.c", "-o", library], check=True
    )
    return library


def _machine(runtime, capability, tmp_path_factory):
    """Yield `call(function, *arguments)`, which runs in a process that sees such a GPU."""
    start = runtime, capability, tmp_path_factory.mktemp("cache")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), worker.start, start) as process:
        yield lambda *call: process.submit(*call).result()


@pytest.fixture(scope="session")
def hopper(runtime, tmp_path_factory):
    yield from _machine(runtime, (9, 0), tmp_path_factory)


@pytest.fixture(scope="session")
def turing(runtime, tmp_path_factory):
    yield from _machine(runtime, (7, 5), tmp_path_factory)
