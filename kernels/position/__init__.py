"""What a TCSSA block computes before its attention: the layer norm and the depthwise position term."""

from hsbench.kernels.position.reference import norm_and_position

__all__ = ["norm_and_position"]
