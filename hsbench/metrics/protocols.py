"""The ways in which the field's papers and toolboxes turn two cubes into scores."""

from dataclasses import dataclass
from typing import Literal

from hsbench.errors import InputError

MRAE_FLOOR = 1e-3  # stands in for a target value that is too dark to divide by


@dataclass(frozen=True)
class Protocol:
    name: str
    description: str
    psnr: Literal["cube", "clipped cube", "rounded bands", "band peaks"]
    border: int = 0  # pixels removed from each side before any score
    pad_ssim: bool = False  # zero padding, so that every pixel has a window
    floor_only_zeros: bool = False  # MRAE divides by every other target value, however small


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("tcssa", "whole image, no clipping, PSNR of the whole cube with a peak of 1", "cube"),
        Protocol(
            "ntire2022",
            "128 pixels removed from each side, PSNR of the whole cube clipped to [0, 1]",
            "clipped cube",
            border=128,
            floor_only_zeros=True,
        ),
        Protocol(
            "mst",
            "PSNR averaged over bands rounded to 8-bit levels, SSIM with zero padding",
            "rounded bands",
            pad_ssim=True,
        ),
        Protocol(
            "rdfnet",
            "PSNR averaged over bands, each with its own maximum as the peak, SSIM with zero padding",
            "band peaks",
            pad_ssim=True,
        ),
    )
}


def get_protocol(name: str | Protocol) -> Protocol:
    if isinstance(name, Protocol):
        return name
    if name not in PROTOCOLS:
        raise InputError(f"There is no protocol {name!r}; choose from {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]
