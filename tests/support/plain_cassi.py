"""The CASSI operator and GAP-TV as others write them, sharing no code with ours: oracles and rivals."""

import numpy as np
import torch
import torch.nn.functional as F
from skimage.restoration import denoise_tv_chambolle


def forward_by_bands(cube, operator):
    """The band loop of the published code, with its buffer kept on the device."""
    columns, step, masked = cube.shape[3], operator.step, cube * operator.mask
    sheared = cube.new_zeros(*cube.shape[:3], columns + step * (operator.bands - 1))
    for band in range(operator.bands):
        sheared[:, band, :, step * band : step * band + columns] = masked[:, band]
    return sheared.sum(1)


def adjoint_by_bands(y, operator):
    rows, columns = operator.mask.shape[2:]
    cube = y.new_zeros(len(y), operator.bands, rows, columns)
    for band in range(operator.bands):
        cube[:, band] = y[:, :, operator.step * band : operator.step * band + columns]
    return cube * operator.mask


def forward_by_padding(cube, operator):
    """Slow as it stands, but torch.compile makes one gathering kernel of it."""
    step, last = operator.step, operator.bands - 1
    masked = (cube * operator.mask).unbind(1)
    return sum(F.pad(plane, (step * band, step * (last - band))) for band, plane in enumerate(masked))


def windows(y, operator):
    return y.unfold(2, operator.mask.shape[3], operator.step).transpose(1, 2)


def gap_tv_iteration(x, accumulator, y, divisor, operator, weight=0.3, updates=4):
    """With no writes in place, for torch.compile."""
    projected = forward_by_padding(x, operator)
    accumulator = accumulator + y - projected
    u = v = x + operator.mask * windows((accumulator - projected) / divisor, operator)
    down = right = torch.zeros_like(v)
    for _ in range(updates):
        g_down, g_right = F.pad(u.diff(dim=2), (0, 0, 0, 1)), F.pad(u.diff(dim=3), (0, 1))
        scale = 1 / (1 + (g_down**2 + g_right**2).sqrt() * (0.25 / weight))
        down, right = (down + 0.25 * g_down) * scale, (right + 0.25 * g_right) * scale
        u = v + down + right - F.pad(down[:, :, :-1], (0, 0, 1, 0)) - F.pad(right[..., :-1], (1, 0))
    return u, accumulator


class NumpyCassi:
    """For one sample: cubes are C×H×W."""

    def __init__(self, mask, bands, step):
        self.mask, self.spans = mask, [slice(step * c, step * c + mask.shape[1]) for c in range(bands)]
        self.diagonal = self.forward(np.stack([mask] * bands))
        self.divisor = np.where(self.diagonal == 0, 1, self.diagonal)

    def forward(self, cube):
        y = np.zeros((len(self.mask), self.spans[-1].stop), cube.dtype)
        for plane, span in zip(cube, self.spans, strict=True):
            y[:, span] += self.mask * plane
        return y

    def adjoint(self, y):
        return np.stack([self.mask * y[:, span] for span in self.spans])


def scikit_image_tv(cube, weight, updates):
    return denoise_tv_chambolle(cube, weight, eps=0, max_num_iter=updates + 1, channel_axis=0)


def numpy_gap_tv(y, phi, iterations, weight=0.3, updates=4):
    x, accumulator = phi.adjoint(y), np.zeros_like(y)
    for _ in range(iterations):
        projected = phi.forward(x)
        accumulator += y - projected
        x = scikit_image_tv(x + phi.adjoint((accumulator - projected) / phi.divisor), weight, updates)
    return x
