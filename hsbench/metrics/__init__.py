"""Reconstruction scores under named protocols."""

from hsbench.metrics.protocols import MRAE_FLOOR, PROTOCOLS, Protocol, get_protocol
from hsbench.metrics.scores import evaluate, floored_share

__all__ = ["MRAE_FLOOR", "PROTOCOLS", "Protocol", "evaluate", "floored_share", "get_protocol"]
