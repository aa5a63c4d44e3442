"""Fused operators for hyperspectral reconstruction, each beside its PyTorch reference."""

from hsbench.kernels.backend import BackendError, use_backend
from hsbench.kernels.cassi import Cassi
from hsbench.kernels.cssa import cssa

__all__ = ["BackendError", "Cassi", "cssa", "use_backend"]
