"""Showing how far a sweep is: a bar in terminals and notebooks, and a few lines in logs."""

from netling.progress import LINES, bar, progress_stream
from netling.sweeps.experiment import FAILED, Outcome
from netling.text import printable


class Progress:
    def __init__(self, trials: int, verbose: int) -> None:
        self.trials, self.done = trials, 0
        self._is_shown, self._has_failed = bool(verbose), False
        self._bar = bar("trial {n}/{total}", trials) if verbose else None

    def resume(self, count: int) -> None:
        self.done += count
        if count and self._bar is not None:
            self._bar.update(count)
        elif count:
            self._say(f"trial {self.done}/{self.trials}: {count} were done earlier")

    def advance(self, outcome: Outcome, monitor: str, best: float | None) -> None:
        self.done += 1
        if outcome.status == FAILED and not self._has_failed:  # all others may be about to
            self._has_failed = True
            self._say(f"A trial failed, and the rest go on: {printable(outcome.error)}")
        state = "none has a score yet" if best is None else f"best {monitor} {best:.4g}"
        if self._bar is not None:
            self._bar.set_postfix_str(state, refresh=False)
            self._bar.update()
        elif self.done % -(-self.trials // LINES) == 0 or self.done == self.trials:
            self._say(f"trial {self.done}/{self.trials}: {state}")

    def _say(self, line: str) -> None:
        if self._bar is not None:
            self._bar.write(line, progress_stream())
        elif self._is_shown:
            print(line, file=progress_stream(), flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
