"""Convolutional spectral self-attention, the operator at the heart of TCSSA."""

from torch import Tensor

from hsbench.kernels.cssa import strips


def cssa(
    x: Tensor,
    wq: Tensor,
    wk: Tensor,
    wv: Tensor,
    alpha: Tensor,
    stride: int = 2,
    alpha_before_softmax: bool = False,
    *,
    head_size: int | None = None,
) -> Tensor:
    """Attention between the channels of each head, within each 3×3 window of a B×C×H×W map.

    Each weight is 9×C×C (tap, out, in) and `alpha` holds one scale per head. With `head_size`, only
    the first `head_size` of each head's C/heads channels are real, and the others come out zero.
    """
    head_size = head_size or x.shape[1] // len(alpha)
    return strips.cssa(x, wq, wk, wv, alpha, stride, alpha_before_softmax, head_size)
