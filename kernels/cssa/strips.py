"""The reference, a few rows of windows at a time, so that the attention matrices stay in cache."""

import torch
from torch import Tensor

from hsbench.kernels.cssa import reference
from hsbench.kernels.cssa.windows import add_taps, cut_taps, memory_format, window_count

# Attention weights in one strip. A GPU needs far more work to hide the cost of a launch.
CPU_STRIP = 2**20
GPU_STRIP = 2**27


def cssa(
    x: Tensor,
    wq: Tensor,
    wk: Tensor,
    wv: Tensor,
    alpha: Tensor,
    stride: int,
    alpha_before_softmax: bool,
    head_size: int,
) -> Tensor:
    """Same as `reference.cssa`. Without gradients, working memory depends on the width alone."""
    recording = torch.is_grad_enabled() and any(t.requires_grad for t in (x, wq, wk, wv, alpha))
    if recording or torch.compiler.is_compiling() or torch.jit.is_tracing():  # a graph would hold every strip
        return reference.cssa(x, wq, wk, wv, alpha, stride, alpha_before_softmax, head_size)

    batch, channels, height, width = x.shape
    rows = window_count(height, stride)
    weights_per_row = window_count(width, stride) * channels * head_size
    strip_rows = max(1, (CPU_STRIP if x.is_cpu else GPU_STRIP) // weights_per_row)
    strip_images = max(1, strip_rows // rows)
    out = torch.empty_like(x, memory_format=memory_format(x)).zero_()
    for image in range(0, batch, strip_images):
        images = slice(image, image + strip_images)
        for row in range(0, rows, strip_rows):
            taps = cut_taps(x[images], stride, row, min(strip_rows, rows - row))
            mixed = reference.attend(taps, wq, wk, wv, alpha, alpha_before_softmax, head_size)
            add_taps(out[images], mixed, stride, row)
    return out
