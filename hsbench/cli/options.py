"""Turns the settings dataclasses into typer options, so that each option is declared once."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields, is_dataclass
from functools import wraps
from typing import Annotated, Any

import typer


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Show each dataclass parameter of `command` as one option for each of its fields."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)
    }

    @wraps(command, assigned=("__name__", "__doc__"))
    def flat(**values: Any) -> None:
        built = {
            name: group(**{f.name: values.pop(f.name) for f in fields(group)})
            for name, group in groups.items()
        }
        command(**values, **built)

    plain = [p.replace(kind=p.KEYWORD_ONLY) for name, p in parameters.items() if name not in groups]
    options = plain + [_option(field, group.__doc__) for group in groups.values() for field in fields(group)]
    flat.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    flat.__annotations__ = {option.name: option.annotation for option in options}
    return flat


def _option(field: Field[Any], heading: str) -> inspect.Parameter:
    option = typer.Option(f"--{field.name.replace('_', '-')}", rich_help_panel=heading, **field.metadata)
    annotation = Annotated[field.type, option]  # type: ignore[name-defined]
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation
    )
