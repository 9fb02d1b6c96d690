"""The verdict on an upgrade, from rounds of a workload in four groups."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, Field

Decision = Literal["accepted", "rejected", "inconclusive"]

# Student's t for a two-sided 90% interval, by degrees of freedom. Between entries, the lower one is the safe one.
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
    low: float
    middle: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Interval":
        mean = statistics.fmean(values)
        t = _T[max(freedom for freedom in _T if freedom < len(values))]
        half = t * statistics.stdev(values) / math.sqrt(len(values))
        return cls(mean - half, mean, mean + half)


@dataclass
class Group:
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
        return sum(not math.isfinite(value) for one in self.rounds for value in (*one.losses, *one.outputs))

    @property
    def throughput(self) -> Interval:
        return Interval.of([one.throughput for one in self.rounds])

    @property
    def loss_curve(self) -> list[float]:
        return _mean_curve([one.losses for one in self.rounds])

    def mean(self, measure: str) -> float | None:
        values = [getattr(one, measure) for one in self.rounds]
        return statistics.fmean(values) if values and None not in values else None

    def slowdown(self, baseline: "Group") -> Interval:
        """Percent of throughput lost. Rounds are paired, so that drift in the machine's speed cancels."""
        pairs = zip(self.rounds, baseline.rounds, strict=False)
        ratio = Interval.of([math.log(ours.throughput / theirs.throughput) for ours, theirs in pairs])
        return Interval(*(100 * (1 - math.exp(bound)) for bound in (ratio.high, ratio.middle, ratio.low)))

    def output_difference(self, baseline: "Group") -> float | None:
        return _distance(*(_mean_curve([one.outputs for one in group.rounds]) for group in (self, baseline)))

    def as_json(self, baseline: "Group") -> dict[str, Any]:
        speeds = [one.throughput for one in self.rounds]
        return {
            "number": self.number,
            "name": self.title,
            "manifest": self.manifest,
            "settings": self.settings,
            "versions": self.rounds[0].versions if self.rounds else {},
            "rounds": speeds,
            "throughput": vars(self.throughput) | {"stdev": statistics.stdev(speeds)} if self.is_measured else None,
            "slowdown_percent": vars(self.slowdown(baseline)) if self.is_measured and baseline.is_measured else None,
            "device_seconds": self.mean("device_seconds"),
            "data_seconds": self.mean("data_seconds"),
            "peak_memory": max((one.peak_memory for one in self.rounds if one.peak_memory), default=None),
            "losses": [loss if math.isfinite(loss) else None for loss in self.loss_curve],
            "nans": self.nans,
            "output_difference": self.output_difference(baseline),
            "error": self.error,
        }


def _mean_curve(curves: Sequence[Sequence[float]]) -> list[float]:
    return [sum(values) / len(values) for values in zip(*curves, strict=False)]


def _distance(ours: Sequence[float], theirs: Sequence[float]) -> float | None:
    """The largest gap, relative to the largest of `theirs`."""
    if not ours or len(ours) != len(theirs) or not all(map(math.isfinite, (*ours, *theirs))):
        return None
    return max(abs(one - other) for one, other in zip(ours, theirs, strict=True)) / (max(map(abs, theirs)) or 1)


@dataclass(frozen=True)
class Judgement:
    verdict: Decision
    reasons: list[str]
    # Where a slowdown lies, "data-pipeline" or "compute", and the group whose settings help.
    cause: str | None = None
    helps: int | None = None


def judge_upgrade(groups: Sequence[Group], max_slowdown: float, loss_tolerance: float) -> Judgement:
    old, new, *variants = groups
    if old.error or old.nans:
        return Judgement("inconclusive", [f"The baseline is no measure: {old.error or 'it gave NaN'}."])
    if new.error:
        return Judgement("rejected", [f"The workload fails in the new environment: {new.error}."])
    if nans := [group.number for group in (new, *variants) if group.nans]:
        return Judgement("rejected", [f"The new environment gave NaN or infinity, in group {nans[0]}."])
    speed, losses = _judge_speed(new.slowdown(old), max_slowdown), _judge_losses(old, new, loss_tolerance)
    verdicts = {speed[0], losses[0]}
    verdict: Decision = (
        "rejected" if "rejected" in verdicts else "inconclusive" if "inconclusive" in verdicts else "accepted"
    )
    reasons = [
        speed[1],
        losses[1],
        *(f"Group {group.number} failed: {group.error}." for group in variants if group.error),
    ]
    if speed[0] == "accepted" or new.slowdown(old).low <= 0:
        return Judgement(verdict, reasons)
    cause, helping = _blame(old, new, [group for group in variants if group.is_measured])
    reasons.append(
        "The data pipeline is the cause." if cause == "data-pipeline" else "The data pipeline is not the cause."
    )
    reasons.append(f"Group {helping.number} helps: {helping.title}." if helping else "Neither loader setting helps.")
    return Judgement(verdict, reasons, cause, helping.number if helping else None)


def is_too_noisy(groups: Sequence[Group], max_slowdown: float) -> bool:
    """Whether more rounds could settle the question of speed."""
    old, new, *_ = groups
    return not (old.nans or new.nans) and _judge_speed(new.slowdown(old), max_slowdown)[0] == "inconclusive"


def _judge_speed(slowdown: Interval, limit: float) -> tuple[Decision, str]:
    measured = f"Slowdown {slowdown.middle:.1f}% (90% interval {slowdown.low:.1f}% to {slowdown.high:.1f}%)"
    if slowdown.high <= limit:
        return "accepted", f"{measured}: within the limit of {limit:g}%."
    if slowdown.low > limit:
        return "rejected", f"{measured}: beyond the limit of {limit:g}%."
    return "inconclusive", f"{measured}: the limit of {limit:g}% lies inside it. Use more --rounds, or a quieter host."


def _judge_losses(old: Group, new: Group, tolerance: float) -> tuple[Decision, str]:
    if not old.loss_curve and not new.loss_curve:
        return "accepted", "The workload reports no loss, so only its speed was compared."
    gap = _distance(new.loss_curve, old.loss_curve)
    if gap is None:
        return "rejected", f"The loss curves have {len(old.loss_curve)} and {len(new.loss_curve)} points."
    noise = max(_distance(one.losses, old.loss_curve) or 0 for one in old.rounds)
    if gap > max(tolerance, 2 * noise):
        return "rejected", f"The loss curves differ by {gap:.2%}, beyond the tolerance of {tolerance:.2%}."
    if max(gap, noise) > tolerance:
        return (
            "inconclusive",
            f"The baseline's own loss varies by {noise:.2%}, too much for the tolerance. Fix its seed.",
        )
    return "accepted", f"The loss curves differ by {gap:.2%}, within the tolerance of {tolerance:.2%}."


def _blame(old: Group, new: Group, variants: Sequence[Group]) -> tuple[str, Group | None]:
    """The pipeline's fault, if half the lost time is spent waiting for data, or another loader setting wins it back."""
    faster = [group for group in variants if group.slowdown(new).high < 0]
    helping = min(faster, key=lambda group: group.slowdown(new).middle, default=None)
    lost = (new.mean("seconds") or 0) - (old.mean("seconds") or 0)
    waited = (new.mean("data_seconds") or 0) - (old.mean("data_seconds") or 0)
    if helping and helping.slowdown(old).middle > new.slowdown(old).middle / 2 and waited <= lost / 2:
        helping = None
    return "data-pipeline" if helping or waited > lost / 2 else "compute", helping
