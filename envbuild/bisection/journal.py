"""Saves the steps of an unfinished search, so that the same command can resume it."""

from contextlib import suppress
from pathlib import Path

from envbuild import files
from envbuild.bisection.search import Purpose, StepStatus
from envbuild.bisection.ties import Selection
from envbuild.errors import BadInput
from envbuild.model.document import Document, Format, Sha256, parse_stored


class Step(Document):
    purpose: Purpose
    changes: list[str]
    result: StepStatus
    detail: str
    # `seconds` is the time of the whole step, and `check_seconds` that of the check in its container.
    seconds: float
    check_seconds: float | None = None
    log: str | None = None
    resumed: bool = False


class TrialName(Document):
    tag: str
    image: Sha256


class Entries(Document):
    format: Format = 1
    steps: list[Step] = []
    # On a cluster, every step runs on this node.
    node: str | None = None
    # This is set while a trial image may be on the runner.
    trial: TrialName | None = None


def journals(home: Path) -> list[Path]:
    return sorted((home / "bisect").glob("*.json"))


def trial_images(home: Path) -> set[str]:
    """Returns the ids of the trial images that killed searches may have left behind."""
    images = set()
    for path in journals(home):
        with suppress(BadInput):
            if trial := _read_entries(path).trial:
                images.add(trial.image)
    return images


def _read_entries(path: Path) -> Entries:
    try:
        return parse_stored(Entries, path.read_bytes(), str(path))
    except BadInput as error:
        if error.code == "damaged-record":
            error.hint = "Give --restart to begin the search again."
        raise


class Journal:
    def __init__(self, home: Path, key: str, *, restart: bool) -> None:
        self._path = home / "bisect" / f"{key[:24]}.json"
        self.entries = self._load(restart)
        # A step that could not run gets another chance.
        self._unused = [step for step in self.entries.steps if step.result != "skipped"]
        self.steps: list[Step] = []

    def _load(self, restart: bool) -> Entries:
        try:
            entries = _read_entries(self._path)
        except FileNotFoundError:
            return Entries()
        except BadInput:
            if restart:
                return Entries()
            raise
        # Even after a restart, the last trial image still has to be removed.
        return Entries(trial=entries.trial) if restart else entries

    def resume(self, selection: Selection, purpose: Purpose) -> Step | None:
        """Returns a saved step for this selection, if there is one. Each saved step is used only once."""
        for step in self._unused:
            if frozenset(step.changes) == selection:
                self._unused.remove(step)
                self.steps.append(step.model_copy(update={"purpose": purpose, "resumed": True}))
                return self.steps[-1]
        return None

    def add(self, step: Step) -> None:
        self.steps.append(step)
        self._write(steps=[*self.entries.steps, step])

    def note_node(self, node: str | None) -> None:
        self._write(node=node)

    def note_trial(self, trial: TrialName | None) -> None:
        self._write(trial=trial)

    def _write(self, **fields: object) -> None:
        self.entries = self.entries.model_copy(update=fields)
        files.write_text(self._path, self.entries.model_dump_json(), durable=True)

    def close(self) -> None:
        """Removes the journal, so that the same command starts a new search."""
        self._path.unlink(missing_ok=True)
