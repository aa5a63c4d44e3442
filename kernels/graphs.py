"""CUDA graphs: replay a function's launches without the Python between them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

WARM_UP_CALLS = 3  # compilation and cuDNN's search for algorithms cannot be captured


class _Replay[T]:
    def __init__(self, function: Callable[..., T], example_inputs: tuple[Any, ...]) -> None:
        self._function = function  # the graph reads the tensors that it holds, so they must stay alive
        self._inputs = [x.detach().clone() if isinstance(x, Tensor) else x for x in example_inputs]
        self._graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALLS):
                function(*self._inputs)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(self._graph, stream=stream):
            self._outputs = function(*self._inputs)

    def __call__(self, *inputs: Any) -> T:
        for position, (fixed, new) in enumerate(zip(self._inputs, inputs, strict=True)):
            if isinstance(fixed, Tensor) and new.shape == fixed.shape:
                fixed.copy_(new.detach())
            elif isinstance(fixed, Tensor) or new != fixed:
                raise ValueError(f"Argument {position} differs in shape or value from the one captured.")
        self._graph.replay()
        return tree_map_only(Tensor, lambda output: output.detach().clone(), self._outputs)


def capture[T](function: Callable[..., T], *example_inputs: Any) -> Callable[..., T]:
    """Record `function(*example_inputs)` on the current CUDA device, and return a stand-in for `function`.

    The stand-in takes tensors of the same shapes, and returns fresh tensors with no gradient. Other
    arguments, such as a `Cassi`, and the back end and autocast state are fixed at capture.
    """
    # Autocast frees its cached casts when it exits, while the graph would go on reading them.
    cached = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        return _Replay(function, example_inputs)
    finally:
        torch.set_autocast_cache_enabled(cached)
