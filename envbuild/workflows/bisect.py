"""bisect: finds a smallest set of the changes from GOOD to BAD that makes GOOD fail."""

from envbuild.bisection.changes import Changes
from envbuild.bisection.journal import Journal
from envbuild.bisection.mixing import Mixer
from envbuild.bisection.search import search
from envbuild.files import unique
from envbuild.model.manifest import Manifest
from envbuild.results import BisectResult
from envbuild.session import Session
from envbuild.workflows.accepting.options import validate_mounts
from envbuild.workflows.bisecting import questions as questions
from envbuild.workflows.bisecting.ends import nothing_differs_error, open_end_runs, read_ends, require_comparable
from envbuild.workflows.bisecting.options import BisectOptions as BisectOptions
from envbuild.workflows.bisecting.options import search_key
from envbuild.workflows.bisecting.questions import Question as Question
from envbuild.workflows.bisecting.result import bisect_result
from envbuild.workflows.bisecting.steps import StepRunner
from envbuild.workflows.bisecting.trials import TrialImages, trial_repository
from envbuild.workflows.reading.refs import resolve


def bisect(session: Session, good_ref: str, bad_ref: str, options: BisectOptions) -> BisectResult:
    good = resolve(session, good_ref)
    bad = resolve(session, bad_ref)
    _validate(session, good, bad, options)
    runner = session.runner_named(options.engine, options.site)
    repository = trial_repository(session, bad, options)
    key = search_key(good, bad, runner, options)

    with session.using_store(), session.lock(f"bisect {key}", "the same search"), session.store.scratch() as scratch:
        journal = Journal(session.home, key, restart=options.restart)
        with TrialImages(session, runner, journal, (good, bad), repository) as trial_images:
            changes = Changes(*read_ends(session, good, bad, scratch))
            if not changes.by_key:
                raise nothing_differs_error(good, bad)
            mixer = Mixer(changes, session.images, unique())
            mixer.expect_files()
            ends = open_end_runs(session, runner, good, bad, options)
            steps = StepRunner(session, options, journal, trial_images, mixer, ends)
            answer = search(changes.ties, steps.run, _hard_to_hold_back(changes))
        # An inconclusive search keeps its journal, so that the same command tries only the skipped steps again.
        if answer.verdict != "inconclusive":
            journal.close()
    return bisect_result(session, changes, answer, journal.steps)


def _validate(session: Session, good: Manifest, bad: Manifest, options: BisectOptions) -> None:
    validate_mounts(options.mounts)
    require_comparable(good, bad)
    options.question.validate(session, good, bad)
    if good.run != bad.run:
        session.progress.warn("GOOD and BAD have different runtime or device settings. Every step uses those of BAD.")


def _hard_to_hold_back(changes: Changes) -> list[str]:
    """One line in a matrix keeps a package or a variable as it is in GOOD. Other changes are harder to hold back."""
    return [key for key, change in changes.by_key.items() if change.kind not in ("package", "env")]
