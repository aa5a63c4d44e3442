"""From a picture's own colour space to sRGB, through Little CMS."""

import lazy_loader
import numpy as np
from PIL import ExifTags, Image

from hsbench.data.rendering import decode_srgb
from hsbench.errors import InputError

imagecodecs = lazy_loader.load("imagecodecs")  # most pictures have no profile

_SPACES = {b"GRAY": ("gray", 1), b"RGB ": ("rgb", 3), b"CMYK": ("cmyk", 4)}  # name and number of channels
_SRGB_PRIMARIES = (1, 2)  # as ITU-T H.273 numbers them; 2 is "unspecified"
_HDR_CURVES = (16, 18)  # PQ and HLG


def profile_of(image: Image.Image) -> bytes | None:
    """The embedded ICC profile, or one for the colour space that a camera or a phone only names."""
    if profile := image.info.get("icc_profile"):
        return profile
    exif = image.getexif()
    has_index = ExifTags.IFD.Interop in exif.get_ifd(ExifTags.IFD.Exif)
    if has_index and exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03":
        return imagecodecs.cms_profile("adobergb")
    named = image.info.get("nclx_profile")  # HEIF's
    if named and named["transfer_characteristics"] in _HDR_CURVES:
        raise InputError("is an HDR picture; export it as an ordinary (SDR) one")
    if not named or named["color_primaries"] in _SRGB_PRIMARIES:
        return None
    white, red, green, blue = (
        [named[f"color_primary_{name}_x"], named[f"color_primary_{name}_y"], 1.0]
        for name in ("white", "red", "green", "blue")
    )
    curve = decode_srgb(np.linspace(0, 1, 1024, dtype=np.float32))
    return imagecodecs.cms_profile(
        "rgb", whitepoint=white, primaries=red + green + blue, transferfunction=curve
    )


def to_srgb(pixels: np.ndarray, profile: bytes) -> np.ndarray:
    """rows × columns × (1, 3 or 4 for CMYK) → rows × columns × 3. Colours outside sRGB are clipped.

    A profile for another number of channels was left behind by an editor, and is ignored as viewers do.
    """
    space, channels = _SPACES.get(profile[16:20], ("", 0))
    if channels == 3 and pixels.shape[2] == 1:
        pixels = pixels.repeat(3, axis=2)
    if space and channels != pixels.shape[2]:
        return pixels
    try:
        return imagecodecs.cms_transform(
            np.ascontiguousarray(pixels[..., 0] if channels == 1 else pixels),
            profile,
            imagecodecs.cms_profile("srgb"),
            colorspace=space or "rgb",
            outcolorspace="rgb",
            outdtype=np.uint16,
            intent=imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC,
            # Optimising would replace the transform by a coarse table.
            flags=imagecodecs.CMS.FLAGS.BLACKPOINTCOMPENSATION | imagecodecs.CMS.FLAGS.NOOPTIMIZE,
        )
    except imagecodecs.CmsError:
        raise InputError("has a damaged colour profile; save it again, or remove the profile") from None


def is_cmyk(profile: bytes | None) -> bool:
    return profile is not None and profile[16:20] == b"CMYK"
