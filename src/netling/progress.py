"""Showing how far work is: a bar in terminals and notebooks, and a few lines in logs."""

import math
import shutil
import sys
from typing import TextIO

LINES = 10  # in a log


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def progress_stream() -> TextIO:
    return sys.stdout if in_notebook() else sys.stderr  # notebooks paint the latter red


class ProgressBar:
    """Counts finished units of work, such as epochs or trials, up to `total`.

    `verbose` 0 is silent, 1 shows a bar or else about ten lines, and 2 prints a line for each unit.
    """

    def __init__(self, unit: str, total: int, verbose: int = 1, done: int = 0) -> None:
        self.unit, self.total, self.verbose = unit, total, verbose
        self._every = 1 if verbose == 2 else max(math.ceil(total / LINES), 1)
        self._bar = None
        if verbose == 1 and (in_notebook() or (sys.stderr and sys.stderr.isatty())):
            from tqdm import tqdm

            self._bar = tqdm(
                total=total,
                initial=done,
                desc=str(done),
                file=progress_stream(),
                bar_format=unit + " {desc}/{total} |{bar:20}| {elapsed}<{remaining}{postfix}",
                miniters=0,
                ncols=None if in_notebook() else shutil.get_terminal_size().columns - 1,
                nrows=24,  # tqdm hides its bar in a terminal that reports no size
            )

    def update(self, done: int, status: str) -> None:
        """`done` units are finished, and `status` tells how it goes, such as the loss."""
        if self._bar is not None:
            self._bar.set_description_str(str(done), refresh=False)
            self._bar.set_postfix_str(status, refresh=False)
            self.move_to(max(done, self._bar.n))
        elif done % self._every == 0 or done == self.total:
            self.write(f"{self.unit} {done}/{self.total}: {status}")

    def move_to(self, position: float) -> None:
        """Move the bar, also within a unit. A log shows nothing of this."""
        if self._bar is not None:
            if self._bar.n == self._bar.initial:
                self._bar.unpause()  # or the estimate would count the time to compile
            self._bar.update(min(position, self.total) - self._bar.n)

    def write(self, line: str) -> None:
        """Print a line that stays, above the bar if there is one."""
        if self._bar is not None:
            self._bar.write(line, progress_stream())
        elif self.verbose:
            print(line, file=progress_stream(), flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
