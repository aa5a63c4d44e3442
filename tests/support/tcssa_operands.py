"""Random arguments for the operators around cssa, scaled so that every stage matters."""

import torch

from hsbench.kernels.position import norm_and_position


def operands(operator, shape, device, dtype=torch.float32):
    def random(*size, spread=1.0):
        return (spread * torch.randn(size, device=device)).to(dtype)

    def image():
        return random(*shape).contiguous(memory_format=torch.channels_last)

    channels = shape[1]
    norm = 1 + random(channels, spread=0.3), random(channels, spread=0.3)
    if operator is norm_and_position:
        return [image(), *norm, random(channels, 1, 3, 3, spread=0.4), random(channels, 1, 3, 3, spread=0.4)]
    w1, w2 = (random(channels, channels, spread=2 * channels**-0.5) for _ in range(2))
    return [image(), image(), *norm, w1, random(3), w2]
