"""fvcore's count of a traced forward pass, with its wrong and missing rules replaced."""

import warnings
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

Values = list[Any]  # a traced node's inputs or outputs

# What fvcore counts besides products, at a few MAdds per element.
PER_ELEMENT = ("_norm", "upsample_nearest2d", "upsample_bilinear2d", "adaptive_avg_pool2d", "grid_sampler")


class TracedCount(NamedTuple):
    products: int  # convolutions, linear layers, matrix products, attention
    per_element: int  # normalisation, resizing, pooling
    opaque: tuple[str, ...]  # autograd functions, whose insides a trace does not show


def count_traced(model: nn.Module, inputs: tuple[Any, ...]) -> TracedCount | None:
    """None for a model that torch.jit cannot trace."""
    with warnings.catch_warnings(action="ignore"):  # fvcore uses torch.jit, which is deprecated
        from fvcore.nn import FlopCountAnalysis

        tensors = tuple(value for value in inputs if isinstance(value, Tensor))
        analysis = FlopCountAnalysis(_TensorsOnly(model, inputs), tensors).set_op_handle(**_RULES)
        analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False).tracer_warnings("none")
        try:
            counts = analysis.by_operator()
        except torch.OutOfMemoryError:
            raise
        except Exception:  # a trace turns sizes into tensors, which sound code can fail on in any way
            return None
    per_element = sum(int(count) for name, count in counts.items() if name.endswith(PER_ELEMENT))
    opaque = (name.partition(".")[2] for name in analysis.unsupported_ops() if "PythonOp" in name)
    return TracedCount(sum(map(int, counts.values())) - per_element, per_element, tuple(opaque))


class _TensorsOnly(nn.Module):
    """A trace takes only tensors, so other inputs, such as a `Cassi`, are bound beforehand."""

    def __init__(self, model: nn.Module, inputs: tuple[Any, ...]) -> None:
        super().__init__()
        # The model is no submodule, or fvcore would hook each of its layers and leave them so on an error.
        self.call, self.inputs = model.__call__, inputs
        self.weights = nn.ParameterList(model.parameters())

    def forward(self, *tensors: Tensor) -> Tensor:
        traced = iter(tensors)
        return self.call(*(next(traced) if isinstance(value, Tensor) else value for value in self.inputs))


def _shape(value: Any) -> list[int]:
    return value.type().sizes()


def _product(inputs: Values, outputs: Values) -> int:
    """One MAdd per output element and inner index, whichever side broadcasts."""
    return prod(_shape(outputs[0])) * _shape(inputs[0])[-1]


def _added_product(inputs: Values, outputs: Values) -> int:
    return _product(inputs[1:], outputs)


def _convolution(inputs: Values, outputs: Values) -> int:
    return prod(_shape(outputs[0])) * prod(_shape(inputs[1])[1:])


def _attention(inputs: Values, outputs: Values) -> int:
    unpadded = (x.node().inputsAt(0) if x.node().kind() == "aten::pad" else x for x in inputs[1:3])
    return prod(_shape(outputs[0])[:-1]) * _shape(inputs[1])[-2] * sum(_shape(x)[-1] for x in unpadded)


def _einsum(inputs: Values, outputs: Values) -> int:
    """The cost depends on the order in which torch contracts the operands, so ask torch."""
    operands = [torch.empty(_shape(value), device="meta") for value in inputs[1].node().inputs()]
    with FlopCounterMode(display=False) as counter:
        torch.einsum(inputs[0].toIValue(), *operands)
    return counter.get_total_flops() // 2


_RULES = {
    **dict.fromkeys(("aten::matmul", "aten::mv", "aten::dot"), _product),
    **dict.fromkeys(("aten::baddbmm", "aten::addmv"), _added_product),
    "aten::_convolution_mode": _convolution,  # padding="same"
    "aten::scaled_dot_product_attention": _attention,
    "aten::einsum": _einsum,
}
