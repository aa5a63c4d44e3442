"""The passes between RDFNet's convolutions, for branches that lie side by side in the channels."""

from hsbench.kernels.branches.operators import bias_abs, bias_relu, mix_branches, softmax_shrink

__all__ = ["bias_abs", "bias_relu", "mix_branches", "softmax_shrink"]
