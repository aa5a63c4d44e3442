"""python examples/widen_rdfnet.py ONE.safetensors THREE.safetensors

Copies a one-branch RDFNet into all three branches, which gives the same function. One branch trains at a
third of the cost, so it is a cheap start for the whole network.
"""

import re
import sys
from dataclasses import replace
from pathlib import Path

import torch

from hsbench import create_model
from hsbench.models.weights import read_weights, save_weights


def widen(source: Path, target: Path) -> None:
    one = read_weights(source)
    assert one.info, "give weights that hsbench wrote"
    options = one.info.options | {"branches": 3}
    torch.manual_seed(0)  # the regional weights stay random, and so let the branches part
    fresh = create_model("rdfnet", one.info.bands, **options).state_dict()
    tensors = {key: one.tensors.get(re.sub(r"\.block\d", ".block1", key), new) for key, new in fresh.items()}
    save_weights(target, tensors, replace(one.info, options=options))


if __name__ == "__main__":
    widen(*map(Path, sys.argv[1:]))
