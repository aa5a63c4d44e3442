"""The TV kernels as PyTorch operators, with the arguments of their references."""

import torch
from torch import Tensor

from hsbench.kernels.backend import kernels_of
from hsbench.kernels.torch_operators import torch_operator
from hsbench.kernels.tv.reference import empty_field


@torch_operator("tv_chambolle")
def chambolle(image: Tensor, weight: Tensor, updates: int, backend: str) -> Tensor:
    out = _new_image(image)
    kernels_of(__package__, backend).denoise(image, weight, None, out, None, updates)
    return out


@torch_operator("tv_fgp")
def fgp(
    image: Tensor, weight: Tensor, dual: Tensor | None, updates: int, backend: str
) -> tuple[Tensor, Tensor]:
    out, dual_out = _new_image_and_dual(image)
    kernels_of(__package__, backend).denoise(image, weight, dual, out, dual_out, updates)
    return out, dual_out


@torch_operator("tv_total_variation")
def total_variation(image: Tensor, backend: str) -> Tensor:
    return kernels_of(__package__, backend).total_variation(image)


@chambolle.register_fake
def _new_image(image: Tensor, *_: object) -> Tensor:
    return image.new_empty(image.shape)


@fgp.register_fake
def _new_image_and_dual(image: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return _new_image(image), empty_field(image)


@total_variation.register_fake
def _(image: Tensor, *_: object) -> Tensor:
    return image.new_empty(image.shape[0], dtype=torch.float32)
