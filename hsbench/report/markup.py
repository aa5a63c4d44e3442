"""Markdown, LaTeX and HTML from templates. Every value passes through its format's escaping."""

import base64
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_MARKDOWN = re.compile(
    r"""
      [\\`*<>|&~$#]
    | (?<![^\W_])_ | _(?![^\W_])  # an underscore inside a word is no emphasis
    | (?<=\])[(:]                 # brackets alone are no link
    | ^[-+]                       # no bullet
    """,
    re.VERBOSE,
)
_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{character: "{" + character + "}" for character in "[]*"},  # else an argument of a preceding \\
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\`{}",
        "-": "-{}",  # two hyphens are not a dash
        "–": "--",
        "−": "$-$",
        "±": r"$\pm$",
        "×": r"$\times$",
        "·": r"$\cdot$",
        "°": r"$^\circ$",
        "²": "$^2$",
        "≤": r"$\le$",
        "≥": r"$\ge$",
        "Φ": r"$\Phi$",
    }
)


def printable(text: object) -> str:
    """One line, with no control characters for a terminal or a parser to act on."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def markdown_text(text: object) -> str:
    escaped = _MARKDOWN.sub(r"\\\g<0>", printable(text).strip())
    return re.sub(r"^(\d+)(?=[.)]( |$))", r"\1\\", escaped)  # nor a numbered list


def latex_text(text: object) -> str:
    return re.sub(r"-\{\}(?!-)", "-", printable(text).translate(_LATEX))


class Verbatim(str):
    """Text that a template has already made safe."""


_ESCAPES: dict[str, Callable[[object], str]] = {"md": markdown_text, "tex": latex_text}
_LATEX_DELIMITERS: dict[str, Any] = {  # braces belong to LaTeX
    "block_start_string": "<%",
    "block_end_string": "%>",
    "variable_start_string": "<<",
    "variable_end_string": ">>",
}


@cache
def _environment(suffix: str) -> Environment:
    escape = _ESCAPES.get(suffix)
    environment = Environment(
        **(_LATEX_DELIMITERS if suffix == "tex" else {}),
        loader=PackageLoader("hsbench.report"),
        autoescape=escape is None,
        finalize=escape and (lambda value: value if isinstance(value, Verbatim) else escape(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["verbatim"] = lambda text: Verbatim(printable(text))
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment


def render(template: str, **values: Any) -> str:
    return _environment(template.rsplit(".")[-1]).get_template(template).render(**values)
