"""Showing where a sweep is: a bar in a terminal, plain lines anywhere else."""

import contextlib
import os
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column


class Display:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar: Progress | None = None
        self._launch = self._left = ""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if os.environ.get("CI") or not sys.stderr.isatty():
            yield
            return
        what = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
        left = TextColumn("{task.fields[left]}", table_column=Column(no_wrap=True))
        self._bar = Progress(
            BarColumn(12),
            what,
            left,
            console=self._console,
            transient=True,
            expand=True,
            refresh_per_second=1,
        )
        self._task = self._bar.add_task("", total=None, left="")
        try:
            with self._bar:
                yield
        finally:
            self._bar = None

    def say(self, message: str) -> None:
        self._console.print(message)

    def begin(self, done: int, total: int, cell: str, left_s: float | None) -> None:
        self._launch = f"[{done + 1}/{total}] {cell}"
        self._left = "" if left_s is None else f"about {clock(left_s)} left"
        if self._bar:
            self._bar.update(self._task, completed=done, total=total, left=self._left)

    def phase(self, phase: str) -> None:
        if self._bar:
            self._bar.update(self._task, description=f"{phase}: {self._launch}".strip(": "), refresh=True)
        elif phase == "starting":
            self.say(f"{self._launch}: {phase}" + (f" ({self._left})" if self._left else ""))
        elif phase.startswith(("measuring", "checking")):
            self.say(f"{self._launch}: {phase}")
        elif phase.startswith("compiling"):
            self.say(phase.capitalize())

    def end(self, outcome: str) -> None:
        self.say(f"{self._launch}: {outcome}")


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
