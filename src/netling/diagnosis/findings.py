"""What a diagnosis says."""

from __future__ import annotations

from dataclasses import dataclass

TITLES = {
    "unscaled_inputs": "The inputs need scaling",
    "unscaled_targets": "The targets need scaling",
    "missing_activation": "The hidden layers have no activation",
    "exploding_gradients": "The gradients explode",
    "vanishing_gradients": "The gradients vanish",
    "diverged": "Training diverged",
    "unstable": "Training is unstable",
    "dead_units": "Many units are dead",
    "undertrained": "The model has not finished learning",
    "underfitting": "The model is too simple for the data",
    "no_better_than_baseline": "The model is no better than guessing",
    "overfitting": "The model learns its training rows by heart",
}


NO_SIGNAL_ADVICE = (
    "Check that each target belongs to its row, and that the inputs can tell anything about it. "
    "If both hold, bring more rows or better inputs."
)
FOLLOWS = "Fix the above first; this probably follows from it."


@dataclass(frozen=True)
class Finding:
    """`code` is one of `TITLES`, `evidence` has the numbers, and `advice` says what to change."""

    code: str
    evidence: str
    advice: str

    @property
    def title(self) -> str:
        return TITLES[self.code]

    def __str__(self) -> str:
        return f"{self.title} ({self.code}). {self.evidence}\n  {self.advice}"


class Findings(list[Finding]):
    """A list with the root cause first, which prints as text."""

    def copy(self) -> Findings:
        return Findings(self)

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "No findings: the run looks healthy."
