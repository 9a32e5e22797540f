"""What the two commands share: progress on the screen, and errors as a sentence and an exit status."""

import atexit
import functools
import gc
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from lrdata.errors import InputError, RunError
from lrdata.progress import Reporter, Update, compiling, duration
from lrdata.signals import noting_signals

Parameters = ParamSpec("Parameters")

PLAIN_LINE_SECONDS = 10
WRONG_PATH = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


def console(*, stderr: bool = False) -> Console:
    """A console that prints text as it is: brackets and colons in users' names are not markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class TerminalReporter(Reporter):
    """Messages on standard output, and progress on standard error: a bar on a terminal, else plain lines."""

    def say(self, message: str) -> None:
        console().print(message.encode(errors="backslashreplace").decode())

    @contextmanager
    def task(self, title: str, total: int, done: int = 0, unit: str = "images") -> Iterator[Update]:
        screen = console(stderr=True)
        start, done_before = time.monotonic(), done
        last_line, shown = start, done
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}")
        # No refresh thread, since workers are forked while the bar is up.
        bar = Progress(*columns, console=screen, auto_refresh=False, disable=not screen.is_terminal)
        task = bar.add_task(title, total=total, completed=done, status="")

        def update(done: int, detail: str = "") -> None:
            nonlocal last_line, shown
            now = time.monotonic()
            if done == done_before or shown == total or (done < total and now - last_line < interval):
                return
            last_line, shown = now, done
            rate = (done - done_before) / (now - start)
            status = f"{done:,}/{total:,}, {rate:,.{1 if rate < 100 else 0}f} {unit}/s"
            status += f", {duration((total - done) / rate)} left" + (f", {detail}" if detail else "")
            if screen.is_terminal:
                bar.update(task, completed=done, status=status, refresh=True)
            else:
                screen.print(f"{title}: {status}")

        interval = 0.1 if screen.is_terminal else PLAIN_LINE_SECONDS
        if screen.is_terminal:
            with bar:
                yield update
        else:
            yield update


@functools.cache
def _say_compiling() -> None:
    console(stderr=True).print("Compiling kernels, which takes up to 20 s. They are kept for the next run.")


def new_app(purpose: str) -> typer.Typer:
    """A command with subcommands."""
    atexit.register(gc.freeze)  # Spares a last collection of all that Numba and torch have made.
    compiling.append(_say_compiling)
    app = typer.Typer(help=purpose, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(lambda: None)
    return app


def _interrupt(_: int) -> None:
    raise KeyboardInterrupt


def explains_failures(command: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """Exit with 2 where the user's input is wrong, and with 1 for any other failure, an interruption included."""

    @functools.wraps(command)
    def explained(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        try:
            with noting_signals(_interrupt, (signal.SIGTERM, signal.SIGUSR1)):
                return command(*args, **kwargs)
        except (InputError, RunError, OSError) as error:
            named = isinstance(error, OSError) and error.filename
            message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and named else str(error)
            status = 2 if isinstance(error, (InputError, *WRONG_PATH)) else 1
        except KeyboardInterrupt:
            message, status = "interrupted; run the same command to carry on", 1
        console(stderr=True).print(f"Error: {message}")
        raise typer.Exit(status)

    return explained
