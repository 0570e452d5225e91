"""Showing how far training is: a bar in terminals and notebooks, and a few lines in logs."""

import shutil
import sys
from typing import Any, TextIO

from netling.training.run import describe
from netling.training.tally import Logs

LINES = 10  # in a log


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def progress_stream() -> TextIO:
    return sys.stdout if in_notebook() else sys.stderr  # notebooks paint the latter red


def bar(counter: str, total: int, **options: Any) -> Any:
    """A tqdm bar whose layout starts with `counter`, or None where only a log is kept."""
    if not (in_notebook() or (sys.stderr and sys.stderr.isatty())):
        return None
    from tqdm import tqdm

    return tqdm(
        total=total,
        file=progress_stream(),
        bar_format=counter + " |{bar:20}| {elapsed}<{remaining}{postfix}",
        miniters=0,
        ncols=None if in_notebook() else shutil.get_terminal_size().columns - 1,
        nrows=24,  # tqdm hides its bar in a terminal that reports no size
        **options,
    )


class Progress:
    """`verbose` 0 is silent, 1 picks what suits standard error, and 2 prints every epoch."""

    def __init__(self, epochs: int, verbose: int, done: int = 0) -> None:
        self.epochs = epochs
        self._every = 0 if not verbose else 1 if verbose == 2 else -(-epochs // LINES)
        layout = "epoch {desc}/{total}"
        self._bar = bar(layout, epochs, desc=str(done), initial=done) if verbose == 1 else None

    def finish_epoch(self, done: int, logs: Logs) -> None:
        if self._bar is not None:
            self._bar.set_description_str(str(done), refresh=False)
            self._bar.set_postfix_str(describe(logs), refresh=False)
        elif self._every and (done % self._every == 0 or done == self.epochs):
            print(f"epoch {done}/{self.epochs}: {describe(logs)}", file=sys.stderr, flush=True)

    def move_to(self, epochs: float) -> None:
        if self._bar is not None:
            if self._bar.n == self._bar.initial:
                self._bar.unpause()  # or the estimate would count the time to compile
            self._bar.update(min(epochs, self.epochs) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
