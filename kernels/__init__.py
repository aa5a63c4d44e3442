"""Fused operators for hyperspectral reconstruction, each beside its PyTorch reference."""

from hsbench.kernels.backend import BackendError, use_backend

__all__ = ["BackendError", "use_backend"]
