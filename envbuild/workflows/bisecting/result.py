"""Turns the answer of a search into the result of `bisect`."""

from collections.abc import Collection, Sequence

from envbuild.bisection.changes import FOUNDATION, Changes
from envbuild.bisection.journal import Step
from envbuild.bisection.pins import pins_for
from envbuild.bisection.search import Answer
from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.results import BisectResult, BisectStep
from envbuild.session import Session
from envbuild.workflows import as_results

# A step's description names at most this many changes.
_MAX_NAMED = 3


def bisect_result(session: Session, changes: Changes, answer: Answer, steps: Sequence[Step]) -> BisectResult:
    causes = [as_results.changes(changes.listed(cause)) for cause in answer.causes]
    if causes and not answer.is_rest_tested:
        session.progress.warn(
            "The suggested pins are not tested, because the environment with those pins could not run."
        )
    pins = pins_for(changes, answer.held_back) if causes else None
    suspects = changes.listed(answer.suspects) if answer.verdict == "inconclusive" else []
    with_foundation = changes.carried if FOUNDATION in changes.by_key else []
    return BisectResult(
        good=changes.good.manifest.id,
        bad=changes.bad.manifest.id,
        verdict=answer.verdict,
        culprits=causes[0] if causes else [],
        other_causes=causes[1:],
        suspects=as_results.changes(suspects),
        held_back=as_results.changes(changes.listed(answer.held_back)),
        pins=pins.requirements if pins else [],
        pins_yaml=pins.text if pins else None,
        pins_tested=answer.is_rest_tested,
        changes=as_results.changes(changes.by_key.values()),
        with_foundation=as_results.changes(with_foundation),
        steps=[_step(number, step, changes) for number, step in enumerate(steps, 1)],
        logs=str(session.logs / "bisect"),
        error=_why_no_answer(answer, steps),
    )


def _step(number: int, step: Step, changes: Changes) -> BisectStep:
    return BisectStep(
        number=number,
        purpose=step.purpose,
        changes=as_results.changes(changes.by_key[key] for key in step.changes),
        environment=_describe(step.changes, changes.by_key),
        result=step.result,
        detail=step.detail,
        seconds=step.seconds,
        check_seconds=step.check_seconds,
        log=step.log,
        resumed=step.resumed,
    )


def _describe(applied: Sequence[str], all_keys: Collection[str]) -> str:
    """Describes a step's environment by how it differs from GOOD or from BAD, whichever is shorter."""
    left_out = [key for key in all_keys if key not in applied]
    if not applied:
        return "GOOD"
    if not left_out:
        return "BAD"
    if len(applied) <= min(_MAX_NAMED, len(left_out)):
        return f"GOOD with {_names(applied)}"
    if len(left_out) <= _MAX_NAMED:
        return f"BAD without {_names(left_out)}"
    return f"GOOD with {len(applied)} changes"


def _names(keys: Sequence[str]) -> str:
    return ", ".join(key.removeprefix("package ") for key in keys)


def _why_no_answer(answer: Answer, steps: Sequence[Step]) -> EnvbuildError | None:
    if answer.verdict == "good-fails":
        return Refused("good-fails", f"GOOD fails too: {steps[0].detail}", "Give an older GOOD, or look at the host.")
    if answer.verdict == "bad-passes":
        hint = "Run it on a host where BAD fails. If it fails only now and then, give --repeat N."
        return Refused("bad-passes", "BAD passes here.", hint)
    if answer.verdict == "flaky":
        return _flaky_error(answer, steps)
    if answer.verdict == "inconclusive":
        return _inconclusive_error(answer, steps)
    return None


def _flaky_error(answer: Answer, steps: Sequence[Step]) -> Refused:
    results = []
    for number, step in enumerate(steps, 1):
        if set(step.changes) == answer.suspects:
            results.append(f"step {number} {step.result}")
    hint = "If only BAD fails now and then, give --repeat N: an environment then has to pass N times in a row."
    return Refused("flaky", f"The result is flaky. One environment gave two results: {', '.join(results)}.", hint)


def _inconclusive_error(answer: Answer, steps: Sequence[Step]) -> Unavailable:
    skipped = [step for step in steps if step.result == "skipped"]
    last = skipped[-1]
    # With no suspects, the search stopped at GOOD or at BAD, and the step's purpose says which.
    subject = "Steps that the answer depends on" if answer.suspects else last.purpose.upper()
    hint = "Run the same command to try again. On a cluster it uses the same node; --restart starts over on any node."
    return Unavailable("inconclusive", f"{subject} could not run: {last.detail}", hint)
