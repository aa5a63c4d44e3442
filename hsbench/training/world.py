"""The processes that torchrun started, or just this one."""

import gc
import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from hsbench.progress import console


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    def lead[T](self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0 alone. Every rank gets its result or its exception, so none hangs."""
        if self.size == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = action()
            except Exception as error:
                outcome[1] = error
        distributed.broadcast_object_list(outcome)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def share(self, count: int) -> range:
        """This rank's part of `count` samples."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)


class SumOverRanks(torch.autograd.Function):
    """Every rank's loss depends on the sum, so its gradient is summed too."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return SumOverRanks.apply(gradient)


@contextmanager
def join_world(device: torch.device) -> Iterator[World]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World()
        return
    # The group's threads stop only when it is freed, and can abort the process if they outlive Python.
    # This module would keep it for good, in default arguments, if torch imported it later.
    importlib.import_module("torch.distributed.nn")
    # The other ranks wait while rank 0 scores and times a model, which can take hours.
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=24))
    console.quiet = distributed.get_rank() > 0
    try:
        yield World(distributed.get_rank(), distributed.get_world_size())
    finally:
        gc.collect()  # DDP holds the group too
        distributed.destroy_process_group()
