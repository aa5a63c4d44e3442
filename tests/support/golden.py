"""Expected outputs, and the rules that fill a network with the weights that produced them."""

import json
import math
import zlib
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(__file__).parents[1] / "golden"


def expected(name):
    with np.load(FOLDER / f"{name}.golden.npz") as arrays:
        return {key: torch.from_numpy(arrays[key]) for key in arrays}


def key_shapes(name):
    return {
        key: tuple(shape) for key, shape in json.loads((FOLDER / f"{name}.keys.json").read_text()).items()
    }


def uniform(name, shape):
    return np.asarray(np.random.default_rng(zlib.crc32(name.encode())).random(shape))


def _rgb_rule(key, u, gain):
    last = key.rsplit(".")[-1]
    if last in ("rescale", "alpha"):
        return 1 + 0.5 * u
    if last == "bias":
        return 0.1 * u
    if u.ndim == 1:
        return 0.25 + 0.1 * u if u.size == 1 else 1 + 0.2 * u
    return gain * u * math.sqrt(3 / math.prod(u.shape[1:]))


def _cassi_rule(key, u, gain):
    last = key.rsplit(".")[-1]
    if u.ndim == 0:
        return 0.5 + 0.25 * u
    if last == "rescale":
        return 4 + 2 * u
    if last.startswith("pos_emb"):
        return 2 * u
    if last == "bias":
        return 0.1 * u
    if u.ndim == 1:
        return 1 + 0.25 * u
    boost = 8 if key.endswith("shrinkage.fc.2.weight") else 1
    return boost * gain * u * math.sqrt(3 / math.prod(u.shape[1:]))


def state_dict(name, task):
    rule = {"rgb": _rgb_rule, "cassi": _cassi_rule}[task]
    gain = expected(name)["gain"].item()
    return {
        key: torch.tensor(rule(key, 2 * uniform(key, shape) - 1, gain), dtype=torch.float32)
        for key, shape in key_shapes(name).items()
    }


def relative_error(actual, wanted):
    """Largest absolute error over the largest absolute expected value."""
    assert actual.shape == wanted.shape
    actual, wanted = actual.detach().cpu().double(), wanted.detach().cpu().double()
    return ((actual - wanted).abs().max() / wanted.abs().max()).item()
