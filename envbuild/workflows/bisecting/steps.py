"""Runs one step of a search: makes the trial image for a selection of changes, tests it, and saves the result."""

import time
from dataclasses import dataclass, field, replace

from envbuild.bisection.journal import Journal, Step
from envbuild.bisection.mixing import Mixer
from envbuild.bisection.search import Purpose, StepStatus
from envbuild.bisection.ties import Selection
from envbuild.checks.runner import CheckRun
from envbuild.errors import Unavailable
from envbuild.runners.runner import Cluster
from envbuild.session import Session
from envbuild.workflows.bisecting.ends import run_like_bad
from envbuild.workflows.bisecting.options import BisectOptions
from envbuild.workflows.bisecting.questions import EndRuns, Observation
from envbuild.workflows.bisecting.trials import TrialImages
from envbuild.workflows.proving.check_runs import lock_cards

# After one of these errors every later step would fail too, so the search stops.
_FATAL_ERRORS = ("disk-full", "no-engine", "registry-denied")


@dataclass(frozen=True)
class _Trial:
    selection: Selection
    check_run: CheckRun


@dataclass
class StepRunner:
    session: Session
    options: BisectOptions
    journal: Journal
    trial_images: TrialImages
    mixer: Mixer
    ends: EndRuns
    # The one trial image that is on the runner. A SIF takes minutes to make, so a repeated step reuses the image.
    _trial: _Trial | None = field(default=None, init=False)

    def run(self, selection: Selection, purpose: Purpose) -> StepStatus:
        """Tests GOOD with the selected changes, unless the journal has that result from an earlier run."""
        number = len(self.journal.steps) + 1
        title = f"step {number} ({purpose}), with {len(selection)} of {len(self.mixer.changes.by_key)} changes"
        step = self.journal.resume(selection, purpose)
        if step:
            self.session.progress.say(f"{title}: {step.result}, in an earlier run")
            return step.result

        started = time.monotonic()
        observation = self._observe(selection, number, title)
        step = Step(
            purpose=purpose,
            changes=[key for key in self.mixer.changes.by_key if key in selection],
            result=observation.status,
            detail=observation.detail,
            seconds=round(time.monotonic() - started, 3),
            check_seconds=observation.check_seconds,
            log=observation.log,
        )
        self.journal.add(step)
        self.session.progress.say(f"{title}: {step.result}")
        return step.result

    def _observe(self, selection: Selection, number: int, title: str) -> Observation:
        logs = self.session.logs / "bisect" / f"step-{number}"
        try:
            with self.session.progress.task(title):
                return self._ask_repeatedly(replace(self._check_run_for(selection), logs=logs))
        except Unavailable as error:
            if error.code in _FATAL_ERRORS:
                raise
            # The trial image may be what is broken, so the next step makes it again.
            self._trial = None
            return Observation("skipped", f"{error.message} {error.hint}")

    def _ask_repeatedly(self, check_run: CheckRun) -> Observation:
        """Returns the first run that does not pass, or else the last of the --repeat runs."""
        bad = self.ends.bad
        for _ in range(self.options.repeat):
            with lock_cards(self.session, [bad.runner], bad.manifest):
                observation = self.options.question.ask(self.session, check_run, self.ends, self.journal.entries.node)
            self._stay_on_node(observation)
            if observation.status != "passed":
                break
        return observation

    def _stay_on_node(self, observation: Observation) -> None:
        """On a cluster, every step uses the first node that gave a result. Another node could change the result."""
        if not isinstance(self.ends.bad.runner, Cluster) or self.journal.entries.node:
            return
        if observation.status != "skipped":
            self.journal.note_node(observation.host)

    def _check_run_for(self, selection: Selection) -> CheckRun:
        if not selection:
            return self.ends.good
        if selection == self.mixer.changes.ties.everything:
            return self.ends.bad
        if self._trial is None or self._trial.selection != selection:
            manifest = self.mixer.mix(selection)
            image = self.trial_images.obtain(manifest.content)
            self._trial = _Trial(selection, run_like_bad(self.ends.bad, manifest, image))
        return self._trial.check_run
