"""One name for a scene, however its files are called."""

import re

# Words that say what a file holds, not which scene it shows.
ROLE_WORDS = frozenset(
    {
        "rgb",
        "srgb",
        "thumb",
        "thumbnail",
        "hsi",
        "hs",
        "cube",
        "cubes",
        "bands",
        "spec",
        "spectral",
        "gt",
        "data",
    }
)

# CAVE offers these scenes a second time under short names.
_CAVE_ALIASES = {
    food: f"fake_and_real_{food}"
    for food in ("beers", "lemon_slices", "lemons", "peppers", "strawberries", "sushi", "tomatoes")
} | {"yellowpeppers": "real_and_fake_peppers"}


def scene_name(stem: str) -> str:
    """`face_ms` is `face`, as in CAVE; other names stay as they are."""
    cave = re.fullmatch(r"(.+)_ms", stem, re.IGNORECASE)
    return _CAVE_ALIASES.get(cave[1].lower(), cave[1]) if cave else stem
