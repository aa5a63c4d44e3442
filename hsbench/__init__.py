"""hsbench: hyperspectral reconstruction methods, compared on equal terms."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hsbench import kernels
    from hsbench.data.cube import Cube
    from hsbench.data.formats import read_cube, write_cube
    from hsbench.errors import InputError
    from hsbench.metrics import evaluate
    from hsbench.models.factory import create_model
    from hsbench.models.registry import Recipe, list_models, register_model

__version__ = "0.1.0"
__all__ = [
    "Cube",
    "InputError",
    "Recipe",
    "create_model",
    "evaluate",
    "kernels",
    "list_models",
    "read_cube",
    "register_model",
    "write_cube",
]

# Resolved on first use: importing torch takes seconds, which `--help` and `read_cube` should not pay.
_HOMES = {
    "Cube": "data.cube",
    "InputError": "errors",
    "Recipe": "models.registry",
    "create_model": "models.factory",
    "evaluate": "metrics",
    "list_models": "models.registry",
    "read_cube": "data.formats",
    "register_model": "models.registry",
    "write_cube": "data.formats",
}


def __getattr__(name: str) -> Any:
    if name == "kernels":
        return import_module("hsbench.kernels")
    if name not in _HOMES:
        raise AttributeError(f"module 'hsbench' has no attribute {name!r}")
    return getattr(import_module(f"hsbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
