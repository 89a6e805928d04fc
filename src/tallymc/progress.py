"""A progress bar for long work: shown on a terminal or in a notebook, silent in a pipe."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

# Work that ends sooner shows nothing, so that loops of quick fits do not flicker.
QUIET_SECONDS = 1.0


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar by an amount. Any thread may call it."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield lambda amount: None
        return
    bar = Progress(console=console, transient=True)
    task = bar.add_task(description, total=total)
    show_from = time.monotonic() + QUIET_SECONDS
    starting = threading.Lock()

    def advance(amount: float) -> None:
        bar.advance(task, amount)
        with starting:
            if not bar.live.is_started and time.monotonic() > show_from:
                bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
