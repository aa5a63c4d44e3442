"""What a TCSSA block computes after its attention: a two-layer perceptron with a channel gate."""

from hsbench.kernels.feed_forward.reference import gated_feed_forward

__all__ = ["gated_feed_forward"]
