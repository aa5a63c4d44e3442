"""What this machine has: its devices, their number formats and the installed libraries."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path

import torch

from hsbench import __version__
from hsbench.errors import InputError
from hsbench.kernels.devices import is_out_of_memory as is_out_of_memory

_LIBRARIES = ("torch", "numpy", "numba", "triton", "triton-windows", "pytorch-triton")


def find_device(name: str | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cpu":
        return torch.device("cpu")
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in present:
        raise InputError(
            f"`device={name}` is not available; this machine has {', '.join(['cpu', *present])}."
        )
    _check_torch_has_code_for(device := torch.device(name))
    return device


def _check_torch_has_code_for(device: torch.device) -> None:
    """Machine code (sm) runs within one generation of cards, and PTX (compute) on every later one too."""
    built_for = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    major, minor = torch.cuda.get_device_capability(device)
    if built_for and not any(
        (int(generation), int(revision)) <= (major, minor) and (kind == "compute" or int(generation) == major)
        for kind, generation, revision in built_for
    ):
        raise InputError(
            f"torch {torch.__version__} has no code for the {hardware_name(device)} (compute capability "
            f"{major}.{minor}); install a build of torch that has, or give `device=cpu`."
        )


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    # platform.processor() names only the architecture on Linux.
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.processor() or platform.machine())} CPU"


@contextmanager
def gpu_memory_limit(device: torch.device) -> Iterator[None]:
    """Make an allocation beyond the card's free memory raise, as it does on Linux.

    The driver of Windows and WSL would put it in system memory, where everything runs many times slower.
    """
    if sys.platform != "win32" and "microsoft" not in platform.release().lower():
        yield
        return
    before = torch.cuda.get_per_process_memory_fraction(device)
    free, total = torch.cuda.mem_get_info(device)
    within_reach = (free + torch.cuda.memory_reserved(device)) / total
    torch.cuda.set_per_process_memory_fraction(min(before, within_reach), device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before, device)


def fastest_dtype(device: torch.device) -> str:
    """The narrowest floating-point format that the device has matrix instructions for."""
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
    instructions = torch.cpu.get_capabilities()
    has_bfloat16 = any(instructions.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))  # last: Arm
    # torch reaches them through oneDNN, which its builds for Apple's processors lack.
    return "bfloat16" if has_bfloat16 and torch.backends.mkldnn.is_available() else "float32"


def library_versions() -> str:
    versions = [f"hsbench {__version__}", f"python {platform.python_version()}"]
    for name in _LIBRARIES:
        if installed := next(iter(distributions(name=name)), None):
            versions.append(f"{name} {installed.version}")
    return f"{', '.join(versions)}; {torch.get_num_threads()} CPU threads"
