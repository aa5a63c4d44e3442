"""Kernels as torch operators, which eager calls reach without the dispatcher.

An operator is what torch.compile, fake tensors and dispatch modes can see. But the way through the dispatcher
takes longer than a small kernel, and its first use imports the compiler, which takes over a second.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


class TorchOperator:
    """`torch.library.custom_op`, for a function that changes no argument."""

    def __init__(self, name: str, function: Callable[..., Any], schema: str | None = None) -> None:
        self.function = function
        self.registered = torch.library.custom_op(
            f"hsbench::{name}", function, mutates_args=(), schema=schema
        )
        self.recorded: Callable[..., Any] = self.registered  # which refuses a backward pass

    def register_fake[Function: Callable[..., Any]](self, fake: Function) -> Function:
        self.registered.register_fake(fake)
        return fake

    def register_autograd(self, backward: Callable[..., Any], setup_context: Callable[..., None]) -> None:
        """For a function that takes no lists."""

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = self.function(*inputs)
            setup_context(ctx, inputs, output)
            return output

        self.registered.register_autograd(backward, setup_context=setup_context)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        self.recorded = type(self.function.__name__, (torch.autograd.Function,), methods).apply  # type: ignore[attr-defined]

    def __call__(self, *arguments: Any, backend: str | None = None) -> Any:
        """The name of the back end is the last argument, by position or by keyword."""
        if backend:
            arguments = (*arguments, backend)
        if torch.compiler.is_compiling() or _needs_dispatcher(arguments):
            return self.registered(*arguments)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            return self.recorded(*arguments)
        return self.function(*arguments)


def torch_operator(name: str, schema: str | None = None) -> Callable[[Callable[..., Any]], TorchOperator]:
    return partial(TorchOperator, name, schema=schema)


def _needs_dispatcher(arguments: tuple[Any, ...]) -> bool:
    """Whether anything watches operations, or a tensor is more than values in memory."""
    if torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active():
        return True
    for x in arguments:
        if isinstance(x, Tensor) and (type(x) not in (Tensor, nn.Parameter) or x.is_meta or x.is_neg()):
            return True
    return torch.jit.is_tracing()
