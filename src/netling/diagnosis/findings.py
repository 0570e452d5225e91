"""What a diagnosis says, and the base of the rules that say it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

from netling.diagnosis.context import DiagnosisContext
from netling.diagnosis.fixes import Change, ModelFixes, OptionFixes
from netling.messages import Interface, worded

NO_SIGNAL_ADVICE = (
    "Check that each target belongs to its row, and that the inputs can tell anything about it. "
    "If both hold, bring more rows or better inputs."
)
FOLLOWS = "Fix the above first; this probably follows from it."

RULES: dict[str, Rule] = {}  # by code


class Rule:
    """One kind of finding: how it is detected, what it advises, and which fixes repair tries."""

    code: ClassVar[str]
    title: ClassVar[str]
    is_mild: ClassVar = False  # whether the model may be useful all the same
    option_advice: ClassVar[str | None] = None  # for `nl.train`, unless that rules the fault out

    def __init_subclass__(cls) -> None:
        RULES[cls.code] = cls()

    def check(self, context: DiagnosisContext) -> Finding | None:
        raise NotImplementedError

    def model_fixes(self, fix: ModelFixes) -> list[Change]:
        """Changes to a `RepairPlan` that are worth trying, the plainest first."""
        return []

    def option_fixes(self, fix: OptionFixes) -> list[Change]:
        """The same for the options of `nl.train`. None drops an option."""
        return []

    def advice_for_options(self, finding: Finding) -> str | None:
        return self.option_advice


@dataclass(frozen=True)
class Finding:
    """`code` names the rule, `evidence` has the numbers, and `advice` says what to change."""

    code: str
    evidence: str
    advice: str

    @property
    def rule(self) -> Rule:
        return RULES[self.code]

    @property
    def title(self) -> str:
        return self.rule.title

    def __str__(self) -> str:
        return f"{self.title} ({self.code}). {self.evidence}\n  {self.advice}"


class Findings(list[Finding]):
    """A list with the root cause first, which prints as text."""

    def copy(self) -> Findings:
        return Findings(self)

    def for_options(self, interface: Interface) -> Findings:
        """Those that an option of `nl.train` can mend, with advice that names the option."""
        return Findings(
            each if each.advice == FOLLOWS else replace(each, advice=worded(advice, interface))
            for each in self
            if (advice := each.rule.advice_for_options(each))
        )

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "No findings: the run looks healthy."
