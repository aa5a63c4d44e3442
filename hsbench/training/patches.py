"""Training patches. A batch depends on the seed and the step alone, so runs resume and shard exactly."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hsbench.data.dataset import Scene
from hsbench.models.registry import Recipe
from hsbench.progress import track

Planes = Callable[[Scene], tuple[np.ndarray, ...]]

_DEVICE_MEMORY_SHARE = 0.4  # of what is free; the model needs the rest
_STEPS_AHEAD = 4


class Crops(NamedTuple):
    """One entry for each patch."""

    scene: np.ndarray
    top: np.ndarray
    left: np.ndarray
    turn: np.ndarray  # bit 0 flips rows, bit 1 flips columns, then bit 2 transposes


class DiskPatches:
    """Reads patches from the memory-mapped cache, so memory does not grow with the data set."""

    def __init__(self, scenes: Sequence[Scene], planes: Planes) -> None:
        self.scenes, self.planes = scenes, planes
        self.sizes = np.array([scene.size for scene in scenes])

    def cut(self, crops: Crops, side: int) -> Tensor:
        patches = []
        for index, top, left, turn in zip(*crops, strict=True):
            arrays = self.planes(self.scenes[index])
            patch = np.concatenate([array[:, top : top + side, left : left + side] for array in arrays])
            patch = patch[:, :: -1 if turn & 1 else 1, :: -1 if turn & 2 else 1]
            patches.append(patch.swapaxes(1, 2) if turn & 4 else patch)
        return torch.from_numpy(np.stack(patches))


class DevicePatches:
    """Holds every pixel on the device, where one gather cuts, flips and turns a whole batch."""

    def __init__(self, scenes: Sequence[Scene], planes: Planes, device: torch.device) -> None:
        self.sizes = np.array([scene.size for scene in scenes])
        self.starts = np.concatenate([[0], self.sizes.prod(axis=1).cumsum()])
        channels = sum(map(len, planes(scenes[0])))
        self.pixels = torch.empty(int(self.starts[-1]), channels, device=device)
        for index, scene in enumerate(track(scenes, "Copying scenes to the device")):
            stack = torch.from_numpy(np.concatenate(planes(scene))).to(device)
            self.pixels[self.starts[index] : self.starts[index + 1]] = stack.flatten(1).T

    def cut(self, crops: Crops, side: int) -> Tensor:
        width = self.sizes[crops.scene, 1]
        flip_rows, flip_columns, transpose = (crops.turn & bit > 0 for bit in (1, 2, 4))
        row, column = crops.top + flip_rows * (side - 1), crops.left + flip_columns * (side - 1)
        strides = np.stack([np.where(flip_rows, -width, width), np.where(flip_columns, -1, 1)])
        walk = np.vstack(
            [self.starts[crops.scene] + row * width + column, np.where(transpose, strides[::-1], strides)]
        )
        first, down, across = torch.from_numpy(walk).to(self.pixels.device, non_blocking=True)[
            ..., None, None
        ]
        steps = torch.arange(side, device=self.pixels.device)
        return self.pixels[first + down * steps[:, None] + across * steps].permute(0, 3, 1, 2)


PatchSource = DiskPatches | DevicePatches


def patch_source(scenes: Sequence[Scene], planes: Planes, device: torch.device) -> PatchSource:
    if device.type == "cuda":
        needed = 4 * sum(map(len, planes(scenes[0]))) * sum(scene.size[0] * scene.size[1] for scene in scenes)
        if needed < _DEVICE_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]:
            return DevicePatches(scenes, planes, device)
    return DiskPatches(scenes, planes)


def draw_batch(
    source: PatchSource, recipe: Recipe, seed: int, samples: range, step: int
) -> tuple[Tensor, np.ndarray]:
    """These samples of the step's global batch, and three uniform numbers for each that the task may use."""
    # For each sample: four crops (a mosaic needs all) of scene, top, left and turn; then the task's numbers.
    draws = np.random.default_rng([seed, step]).random((recipe.batch_size, 5, 4))[samples]
    plain = np.array(samples) < (recipe.batch_size // 2 if recipe.mosaic else recipe.batch_size)
    side, half = recipe.patch_size, (recipe.patch_size + 1) // 2
    parts = []
    if plain.any():
        parts.append(source.cut(_crops(draws[plain, 0], source.sizes, side, recipe.augment), side))
    if not plain.all():
        quarters = source.cut(_crops(draws[~plain, :4].reshape(-1, 4), source.sizes, half, False), half)
        mosaics = quarters.unflatten(0, (-1, 2, 2)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
        parts.append(mosaics[..., :side, :side])
    return parts[0] if len(parts) == 1 else torch.cat(parts), draws[:, 4, :3]


def _crops(draws: np.ndarray, sizes: np.ndarray, side: int, augment: bool) -> Crops:
    scene = (draws[:, 0] * len(sizes)).astype(np.int64)
    top, left = (draws[:, 1:3] * (sizes[scene] - side + 1)).astype(np.int64).T
    return Crops(scene, top, left, (draws[:, 3] * (8 if augment else 1)).astype(np.int64))


def batches(
    source: PatchSource, recipe: Recipe, seed: int, samples: range, first_step: int, device: torch.device
) -> Generator[tuple[Tensor, np.ndarray], None, None]:
    """`draw_batch` on the device for each remaining step. Threads read from disk ahead of the model."""
    draw = partial(draw_batch, source, recipe, seed, samples)
    steps = range(first_step, recipe.steps)
    if isinstance(source, DevicePatches):
        yield from map(draw, steps)
        return

    def read(step: int) -> tuple[Tensor, np.ndarray]:
        patches, draws = draw(step)
        if device.type != "cuda":
            return patches, draws
        with torch.cuda.device(device):  # a new thread starts on device 0
            return patches.pin_memory(), draws

    with ThreadPoolExecutor(_STEPS_AHEAD if device.type == "cuda" else 1) as readers:
        pending = deque(readers.submit(read, step) for step in steps[:_STEPS_AHEAD])
        for step in steps:
            patches, draws = pending.popleft().result()
            if step + _STEPS_AHEAD in steps:
                pending.append(readers.submit(read, step + _STEPS_AHEAD))
            yield patches.to(device, non_blocking=True), draws
