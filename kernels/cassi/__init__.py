"""The CASSI camera: mask, shift each band along the columns, and sum."""

from hsbench.kernels.cassi.operator import Cassi

__all__ = ["Cassi"]
