"""Showing how far training is: a bar in terminals and notebooks, and a few lines in logs."""

import sys

from netling.progress import LINES, bar
from netling.training.logs import Logs, describe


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
