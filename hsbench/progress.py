"""Progress bars and notices, on standard error so that tables can be piped."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, emoji=False, highlight=False)

# Messages name an option as Python does, in backquotes: `batch_size`, or `dataset=demo` with a value.
# The command line puts a function here that spells them as flags.
spelling: ContextVar[Callable[[str], str]] = ContextVar("spelling", default=str)


def spell(message: str) -> str:
    return spelling.get()(message)


def say(message: str) -> None:
    console.print(spell(message), soft_wrap=True)


@contextmanager
def progress_bar(description: str, total: int, completed: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1, note="")`. The bar shows on a terminal only, and leaves no trace."""
    text, note = (TextColumn(field, markup=False) for field in ("{task.description}", "{task.fields[note]}"))
    columns = (text, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), note)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=total, completed=completed, note="")
        yield lambda amount=1, note="": bar.update(task, advance=amount, note=note)


def track[T](items: Sequence[T], description: str) -> Iterator[T]:
    with progress_bar(description, len(items)) as advance:
        for item in items:
            yield item
            advance()
