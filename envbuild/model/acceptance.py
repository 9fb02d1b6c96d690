"""Decides whether to accept an upgrade, from repeated runs of a workload.

The runs are in groups. The first group is the old environment, which is the baseline. The second is the new
environment. The others are the new environment with other settings for the data loader.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

Decision = Literal["accepted", "rejected", "inconclusive"]

# Student's t for a two-sided 90% interval, by degrees of freedom.
_T = {1: 6.314, 2: 2.92, 3: 2.353, 4: 2.132, 5: 2.015, 6: 1.943, 7: 1.895, 9: 1.833, 14: 1.761, 19: 1.729, 29: 1.699}


class Round(BaseModel):
    """What one run of a workload reports."""

    samples: float = Field(gt=0, allow_inf_nan=False)
    seconds: float = Field(gt=0, allow_inf_nan=False)
    data_seconds: float | None = Field(None, allow_inf_nan=False)
    device_seconds: float | None = Field(None, allow_inf_nan=False)
    peak_memory: int | None = None
    losses: list[float] = []
    outputs: list[float] = []
    device: str | None = None
    versions: dict[str, str] = {}

    @property
    def throughput(self) -> float:
        return self.samples / self.seconds


@dataclass(frozen=True)
class Interval:
    """A mean and its 90% confidence interval."""

    low: float
    middle: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Interval":
        mean = statistics.fmean(values)
        # Between two entries of the table, fewer degrees of freedom give the wider interval, which is the safe one.
        degrees_of_freedom = max(degrees for degrees in _T if degrees < len(values))
        margin = _T[degrees_of_freedom] * statistics.stdev(values) / math.sqrt(len(values))
        return cls(mean - margin, mean, mean + margin)


@dataclass
class Group:
    """The rounds of one environment with one set of settings."""

    number: int
    title: str
    manifest: str
    settings: dict[str, Any]
    rounds: list[Round] = field(default_factory=list)
    error: str | None = None

    @property
    def is_measured(self) -> bool:
        return len(self.rounds) >= 2 and not self.error

    @property
    def nans(self) -> int:
        """How many losses and outputs are NaN or infinite."""
        values: list[float] = []
        for run in self.rounds:
            values += run.losses + run.outputs
        return sum(not math.isfinite(value) for value in values)

    @property
    def throughput(self) -> Interval:
        return Interval.of([run.throughput for run in self.rounds])

    @property
    def loss_curve(self) -> list[float]:
        return _mean_curve([run.losses for run in self.rounds])

    @property
    def output_curve(self) -> list[float]:
        return _mean_curve([run.outputs for run in self.rounds])

    def mean(self, measure: str) -> float | None:
        """Return the mean of one field of `Round`, or None unless every round reports it."""
        values = [getattr(run, measure) for run in self.rounds]
        if not values or None in values:
            return None
        return statistics.fmean(values)

    def slowdown(self, baseline: "Group") -> Interval:
        """Return the percent of throughput lost. Rounds are paired, so that drift in the machine's speed cancels."""
        pairs = zip(self.rounds, baseline.rounds, strict=False)
        log_ratio = Interval.of([math.log(run.throughput / baseline_run.throughput) for run, baseline_run in pairs])
        # The highest ratio of throughputs is the lowest slowdown.
        return Interval(
            low=_percent_lost(log_ratio.high), middle=_percent_lost(log_ratio.middle), high=_percent_lost(log_ratio.low)
        )

    def output_difference(self, baseline: "Group") -> float | None:
        return _relative_gap(self.output_curve, baseline.output_curve)

    def as_json(self, baseline: "Group") -> dict[str, Any]:
        speeds = [run.throughput for run in self.rounds]
        throughput = slowdown = None
        if self.is_measured:
            throughput = vars(self.throughput) | {"stdev": statistics.stdev(speeds)}
        if self.is_measured and baseline.is_measured:
            slowdown = vars(self.slowdown(baseline))
        return {
            "number": self.number,
            "name": self.title,
            "manifest": self.manifest,
            "settings": self.settings,
            "versions": self.rounds[0].versions if self.rounds else {},
            "rounds": speeds,
            "throughput": throughput,
            "slowdown_percent": slowdown,
            "device_seconds": self.mean("device_seconds"),
            "data_seconds": self.mean("data_seconds"),
            "peak_memory": max((run.peak_memory for run in self.rounds if run.peak_memory), default=None),
            # JSON has no NaN.
            "losses": [loss if math.isfinite(loss) else None for loss in self.loss_curve],
            "nans": self.nans,
            "output_difference": self.output_difference(baseline),
            "error": self.error,
        }


def _percent_lost(log_ratio: float) -> float:
    return 100 * (1 - math.exp(log_ratio))


def _mean_curve(curves: Sequence[Sequence[float]]) -> list[float]:
    return [sum(values) / len(values) for values in zip(*curves, strict=False)]


def _relative_gap(curve: Sequence[float], reference: Sequence[float]) -> float | None:
    """Return the largest gap, relative to the reference's largest value. None if the curves cannot be compared."""
    if not curve or len(curve) != len(reference):
        return None
    if not all(math.isfinite(value) for value in (*curve, *reference)):
        return None
    largest_gap = max(abs(value - expected) for value, expected in zip(curve, reference, strict=True))
    scale = max(abs(expected) for expected in reference)
    return largest_gap / scale if scale else largest_gap


@dataclass(frozen=True)
class Judgement:
    verdict: Decision
    reasons: list[str]
    # The cause of a slowdown: "data-pipeline" or "compute".
    cause: str | None = None
    # The number of the group whose loader settings reduce the slowdown.
    helps: int | None = None


class _Outcome(NamedTuple):
    """The decision on one question: the speed, or the losses."""

    decision: Decision
    reason: str


def judge_upgrade(groups: Sequence[Group], max_slowdown: float, loss_tolerance: float) -> Judgement:
    old, new, *variants = groups
    if old.error or old.nans:
        return Judgement("inconclusive", [f"The baseline cannot be used: {old.error or 'it gave NaN'}."])
    if new.error:
        return Judgement("rejected", [f"The workload fails in the new environment: {new.error}."])
    for group in (new, *variants):
        if group.nans:
            return Judgement("rejected", [f"The new environment gave NaN or infinity, in group {group.number}."])

    slowdown = new.slowdown(old)
    speed = _judge_speed(slowdown, max_slowdown)
    losses = _judge_losses(old, new, loss_tolerance)
    verdict = _worst(speed.decision, losses.decision)
    reasons = [speed.reason, losses.reason]
    reasons += [f"Group {group.number} failed: {group.error}." for group in variants if group.error]
    if speed.decision == "accepted" or slowdown.low <= 0:
        return Judgement(verdict, reasons)

    helpful = _helpful_variant(old, new, variants)
    if helpful:
        reasons += ["The data pipeline is the cause.", f"Group {helpful.number} helps: {helpful.title}."]
        return Judgement(verdict, reasons, cause="data-pipeline", helps=helpful.number)
    if _mostly_waits_for_data(old, new):
        reasons += ["The data pipeline is the cause.", "Neither loader setting helps."]
        return Judgement(verdict, reasons, cause="data-pipeline")
    reasons += ["The data pipeline is not the cause.", "Neither loader setting helps."]
    return Judgement(verdict, reasons, cause="compute")


def _worst(*decisions: Decision) -> Decision:
    if "rejected" in decisions:
        return "rejected"
    if "inconclusive" in decisions:
        return "inconclusive"
    return "accepted"


def is_too_noisy(groups: Sequence[Group], max_slowdown: float) -> bool:
    """Tell whether the speed is still undecided, so that more rounds could help."""
    old, new, *_ = groups
    if old.nans or new.nans:
        return False
    return _judge_speed(new.slowdown(old), max_slowdown).decision == "inconclusive"


def _judge_speed(slowdown: Interval, limit: float) -> _Outcome:
    measured = f"Slowdown {slowdown.middle:.1f}% (90% interval {slowdown.low:.1f}% to {slowdown.high:.1f}%)"
    if slowdown.high <= limit:
        return _Outcome("accepted", f"{measured}: within the limit of {limit:g}%.")
    if slowdown.low > limit:
        return _Outcome("rejected", f"{measured}: beyond the limit of {limit:g}%.")
    reason = f"{measured}: the limit of {limit:g}% lies inside it. Use more --rounds, or a quieter host."
    return _Outcome("inconclusive", reason)


def _judge_losses(old: Group, new: Group, tolerance: float) -> _Outcome:
    if not old.loss_curve and not new.loss_curve:
        return _Outcome("accepted", "The workload reports no loss, so only its speed was compared.")
    gap = _relative_gap(new.loss_curve, old.loss_curve)
    if gap is None:
        return _Outcome("rejected", f"The loss curves have {len(old.loss_curve)} and {len(new.loss_curve)} points.")
    # The noise is how far the baseline's own rounds are from their mean.
    noise = max(_relative_gap(run.losses, old.loss_curve) or 0 for run in old.rounds)
    if gap > max(tolerance, 2 * noise):
        return _Outcome("rejected", f"The loss curves differ by {gap:.2%}, beyond the tolerance of {tolerance:.2%}.")
    if max(gap, noise) > tolerance:
        reason = f"The baseline's own loss varies by {noise:.2%}, too much for the tolerance. Fix its seed."
        return _Outcome("inconclusive", reason)
    return _Outcome("accepted", f"The loss curves differ by {gap:.2%}, within the tolerance of {tolerance:.2%}.")


def _helpful_variant(old: Group, new: Group, variants: Sequence[Group]) -> Group | None:
    """Return the fastest variant, if its loader settings explain the slowdown."""
    faster = [group for group in variants if group.is_measured and group.slowdown(new).high < 0]
    if not faster:
        return None
    fastest = min(faster, key=lambda group: group.slowdown(new).middle)
    wins_back_half = fastest.slowdown(old).middle <= new.slowdown(old).middle / 2
    if wins_back_half or _mostly_waits_for_data(old, new):
        return fastest
    return None


def _mostly_waits_for_data(old: Group, new: Group) -> bool:
    """Tell whether more than half of the extra time is spent waiting for data."""
    extra_time = (new.mean("seconds") or 0) - (old.mean("seconds") or 0)
    extra_wait = (new.mean("data_seconds") or 0) - (old.mean("data_seconds") or 0)
    return extra_wait > extra_time / 2
