"""bisect: finds a smallest set of the changes from GOOD to BAD that turns GOOD into a failure."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from envbuild.bisection.changes import Changes
from envbuild.bisection.journal import Journal, Step
from envbuild.bisection.mixing import Mixer
from envbuild.bisection.search import Purpose, StepStatus, search
from envbuild.bisection.ties import Selection
from envbuild.checks.runner import CheckRun
from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.files import unique
from envbuild.model.document import digest_of
from envbuild.model.image import MOST_LAYERS
from envbuild.model.manifest import Manifest
from envbuild.model.proving import RunOptions
from envbuild.places.repository import Repository
from envbuild.releases import copies
from envbuild.results import BisectResult
from envbuild.runners.kinds import kind_of
from envbuild.runners.options import DeviceRequest, Site
from envbuild.runners.runner import Access, Cluster, DeviceAccess, Runner
from envbuild.session import Session
from envbuild.workflows import accept
from envbuild.workflows.bisecting import questions as questions
from envbuild.workflows.bisecting.questions import Observation, require_python
from envbuild.workflows.bisecting.questions import Question as Question
from envbuild.workflows.bisecting.result import bisect_result
from envbuild.workflows.bisecting.trials import TrialImages, open_ends
from envbuild.workflows.proving.check_runs import TestOptions, lock_cards, open_check_run
from envbuild.workflows.reading.refs import resolve
from envbuild.workflows.releasing.pushing import open_repository

# No other step would fare better after one of these.
_HOPELESS = ("disk-full", "no-engine", "registry-denied")


@dataclass(frozen=True)
class BisectOptions:
    question: Question
    device_request: DeviceRequest = field(default_factory=DeviceRequest)
    engine: str | None = None
    site: Site = field(default_factory=Site)
    mounts: Sequence[str] = ()
    allow_host_tests: bool = False
    no_card: bool = False
    # An environment passes only if this many runs in a row do.
    repeat: int = 1
    restart: bool = False
    trial_repository: str | None = None


def bisect(session: Session, good_ref: str, bad_ref: str, options: BisectOptions) -> BisectResult:
    good = resolve(session, good_ref)
    bad = resolve(session, bad_ref)
    _validate(session, good, bad, options)
    runner = session.runner_named(options.engine, options.site)
    repository = _trial_repository(session, bad, options)
    key = digest_of([good.id, bad.id, runner.endpoint, _what_decides(options)])
    with session.using_store(), session.lock(f"bisect {key}", "the same search"), session.store.scratch() as scratch:
        journal = Journal(session.home, key, restart=options.restart)
        with TrialImages(session, runner, journal, (good, bad), repository) as trials:
            changes = Changes(*open_ends(session, good, bad, scratch))
            if not changes.by_key:
                raise _nothing_differs(good, bad)
            mixer = Mixer(changes, session.images, unique())
            mixer.expect_files()
            steps = _Steps(session, options, journal, trials, mixer, _open(session, runner, good, bad, options))
            hard_to_hold = [name for name, change in changes.by_key.items() if change.kind not in ("package", "env")]
            answer = search(changes.ties, steps.run, hard_to_hold)
        if answer.verdict != "inconclusive":
            journal.close()
    return bisect_result(session, changes, answer, journal.steps)


def _validate(session: Session, good: Manifest, bad: Manifest, options: BisectOptions) -> None:
    accept.validate_mounts(options.mounts)
    if good.content.id == bad.content.id:
        raise _nothing_differs(good, bad)
    if good.platform != bad.platform:
        message = f"GOOD is for {good.platform} and BAD for {bad.platform}, so no environment lies between them."
        raise BadInput("other-platform", message, "Give two environments of one platform.")
    for manifest in (good, bad):
        require_python(manifest)
        if len(manifest.layers) >= MOST_LAYERS:
            message = f"{manifest.label} has {len(manifest.layers)} layers, and a trial needs room for one more."
            raise Refused("too-many-layers", message, "Use a base with fewer layers.")
    options.question.prepare(session, good, bad)
    if good.run != bad.run:
        session.progress.warn("GOOD and BAD reach their cards in different ways. Every step takes BAD's way.")


def _nothing_differs(good: Manifest, bad: Manifest) -> BadInput:
    message = f"The images of {good.label} and {bad.label} differ in nothing that a check could notice."
    hint = f"If one fails, look at its host and its checks: `envbuild diff {good.id[:12]} {bad.id[:12]}`."
    return BadInput("nothing-differs", message, hint)


def _what_decides(options: BisectOptions) -> str:
    """All that can change a step's result. After a longer --wait, the same search goes on."""
    site = replace(options.site, wait=None)
    return repr(replace(options, site=site, engine=None, restart=False, trial_repository=None))


def _trial_repository(session: Session, bad: Manifest, options: BisectOptions) -> Repository | None:
    if not kind_of(options.engine).pulls_images:
        if options.trial_repository:
            message = "--trial-repository does not apply: this engine is sent its images."
            raise BadInput("usage", message, "It needs --engine kubernetes://.")
        return None
    if options.trial_repository:
        return open_repository(session, options.trial_repository)
    # With no origin, the cluster will say that BAD has to be pushed.
    return copies.origin(session, bad)


def _open(
    session: Session, runner: Runner, good: Manifest, bad: Manifest, options: BisectOptions
) -> tuple[CheckRun, CheckRun]:
    """Both ends, started in the same way."""
    good_image = copies.ensure_image(session, good, runner)
    of_bad = open_check_run(
        session, runner, bad, TestOptions(options.device_request, allow_host_tests=options.allow_host_tests)
    )
    if options.no_card:
        plain = DeviceAccess(Access(runtime=runner.plain_runtime))
        of_bad = replace(of_bad, manifest=bad.model_copy(update={"run": RunOptions()}), device_access=plain)
    access = replace(of_bad.device_access.access, mounts=[*of_bad.device_access.access.mounts, *options.mounts])
    of_bad = replace(
        of_bad, device_access=replace(of_bad.device_access, access=access), must_start=False, mounts=options.mounts
    )
    return _like(of_bad, good, good_image), of_bad


def _like(of_bad: CheckRun, manifest: Manifest, image: str) -> CheckRun:
    """Another image, with BAD's way to the cards and BAD's knowledge of errors."""
    bad = of_bad.manifest
    annotations = manifest.annotations.model_copy(update={"errors": bad.annotations.errors})
    described = manifest.model_copy(update={"run": bad.run, "annotations": annotations})
    return replace(of_bad, manifest=described, image=image)


@dataclass(frozen=True)
class _Steps:
    session: Session
    options: BisectOptions
    journal: Journal
    trials: TrialImages
    mixer: Mixer
    ends: tuple[CheckRun, CheckRun]
    # The one trial that is on the runner. A SIF takes minutes to make, so it serves the steps that repeat it.
    _current: dict[Selection, CheckRun] = field(default_factory=dict)

    def run(self, selection: Selection, purpose: Purpose) -> StepStatus:
        changes = self.mixer.changes.by_key
        title = f"step {len(self.journal.steps) + 1} ({purpose}), with {len(selection)} of {len(changes)} changes"
        step = self.journal.resume(selection, purpose)
        if not step:
            began = time.monotonic()
            seen = self._observe(selection, title)
            step = Step(
                purpose=purpose,
                changes=[key for key in changes if key in selection],
                result=seen.status,
                detail=seen.detail,
                seconds=round(time.monotonic() - began, 3),
                check_seconds=seen.check_seconds,
                log=seen.log,
            )
            self.journal.add(step)
        self.session.progress.say(f"{title}: {step.result}{', in an earlier run' if step.resumed else ''}")
        return step.result

    def _observe(self, selection: Selection, title: str) -> Observation:
        session, (good, bad) = self.session, self.ends
        logs = session.logs / "bisect" / f"step-{len(self.journal.steps) + 1}"
        try:
            with session.progress.task(title):
                trial = replace(self._trial(selection), logs=logs)
                for _ in range(self.options.repeat):
                    with lock_cards(session, [bad.runner], bad.manifest):
                        node = self.journal.entries.node
                        seen = self.options.question.ask(session, trial, good, bad.manifest, node)
                    self._stay_on_node(seen)
                    if seen.status != "passed":
                        break
        except Unavailable as error:
            if error.code in _HOPELESS:
                raise
            self._current.clear()
            return Observation("skipped", f"{error.message} {error.hint}")
        return seen

    def _stay_on_node(self, seen: Observation) -> None:
        """On another node, a step could differ for another reason than its changes."""
        if isinstance(self.trials.runner, Cluster) and seen.status != "skipped" and not self.journal.entries.node:
            self.journal.note_node(seen.host)

    def _trial(self, selection: Selection) -> CheckRun:
        good, bad = self.ends
        if not selection:
            return good
        if selection == self.mixer.changes.ties.everything:
            return bad
        if selection not in self._current:
            self._current.clear()
            mixed = self.mixer.mix(selection)
            self._current[selection] = _like(bad, mixed, self.trials.obtain(mixed.content))
        return self._current[selection]
