"""A progress bar for long work: shown on a terminal or in a notebook, silent in a pipe."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

from rich.console import Console
from rich.progress import Progress

# Work that ends sooner shows nothing, so that loops of quick fits do not flicker.
QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.2


def _show(bar: Progress, closing: ExitStack) -> Callable[[], None]:
    """Put the bar on the screen until `closing` ends. Returns a function that redraws it."""
    if not bar.console.is_jupyter:
        return closing.enter_context(bar).refresh
    # In a notebook, rich's own live display would need ipywidgets.
    from IPython.display import display

    handle = display(bar.make_tasks_table(bar.tasks), display_id=True)
    closing.callback(handle.update, {"text/plain": ""}, raw=True)
    return lambda: handle.update(bar.make_tasks_table(bar.tasks))


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar by an amount. Any thread may call it."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield lambda amount: None
        return
    bar = Progress(console=console, transient=True)
    task = bar.add_task(description, total=total)
    due, redraw, drawing = time.monotonic() + QUIET_SECONDS, None, Lock()

    def advance(amount: float) -> None:
        nonlocal due, redraw
        bar.advance(task, amount)
        with drawing:
            if time.monotonic() > due:
                redraw = redraw or _show(bar, closing)
                redraw()
                due = time.monotonic() + _REDRAW_SECONDS

    with ExitStack() as closing:
        yield advance
