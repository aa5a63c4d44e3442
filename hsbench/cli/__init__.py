"""The command line: argument parsing and printing only."""

import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from hsbench.cli.commands import app
from hsbench.cli.flags import as_flags
from hsbench.errors import InputError
from hsbench.interrupts import interrupt
from hsbench.progress import console, say, spelling


def main(arguments: Sequence[str] | None = None) -> None:
    previous = {number: signal.signal(number, _on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    _tune_for_cpus()
    # Without Triton, torch remarks that it cannot count Triton's kernels. hsbench never asks it to.
    logging.getLogger("torch.utils.flop_counter").disabled = True
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    spelled = spelling.set(as_flags)
    try:
        app(arguments, prog_name="hsbench", obj=arguments)
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    except (RuntimeError, MemoryError) as error:
        from hsbench.hardware import is_out_of_memory
        from hsbench.kernels import BackendError

        if not (isinstance(error, BackendError) or is_out_of_memory(error)):
            raise
        _fail(str(error) if isinstance(error, BackendError) else "Out of memory.")
    finally:
        spelling.reset(spelled)
        for number, handler in previous.items():
            signal.signal(number, handler)


def _on_signal(number: int, frame: object) -> None:
    # torchrun repeats the terminal's signal, so only a single process takes a second one as impatience.
    interrupt(patient=not _is_alone())


def _tune_for_cpus() -> None:
    """Before torch loads. These hold for the whole process, so the library leaves them to its caller."""
    # torch's threads spin while they wait. If another program takes a core, long spins can make small
    # operations hundreds of times slower; short ones cost nothing on an idle machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # Faulting fresh pages in can take half of a solver's time. Large tensors get huge pages, and once glibc
    # has seen a block this large freed, it reuses smaller ones instead of handing them back.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    bytes(31 * 2**20)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    """It takes a second. Ranks need it to end their threads, and without it Triton prints leak reports."""
    if _is_alone() and "triton" not in sys.modules:
        gc.freeze()


def _is_alone() -> bool:
    return "WORLD_SIZE" not in os.environ


def _fail(message: str) -> NoReturn:
    console.quiet = False
    say(f"Error: {' '.join(message.splitlines())}")
    sys.exit(1)
