"""The signals by which a terminal or Slurm asks work to stop."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def noting_signals(
    also: Callable[[int], object] = lambda number: None, numbers: Sequence[int] = STOP_SIGNALS
) -> Iterator[set[int]]:
    """Collect them, so that the process outlasts them and can save its work. Only the main thread gets any."""
    received: set[int] = set()

    def note(number: int, _: object) -> None:
        received.add(number)
        also(number)

    numbers = numbers if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
