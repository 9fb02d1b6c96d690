"""Wheels' bytecode, compiled by the foundation's own Python. Only sources go to the engine, and only once."""

import marshal
import posixpath
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from envbuild import files
from envbuild.errors import Refused
from envbuild.foundation.descriptions import bytecode_of
from envbuild.home.store import Store
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.recipe import LAYOUT_VERSION
from envbuild.images.wheel_layout import WheelLayout, raw_bytes
from envbuild.model.document import digest_of
from envbuild.runners.runner import WORK, Access, EngineContainer, EngineRunner, Job
from envbuild.tarstream import FIXED_TIME

_SCRIPT = Path(__file__).parent / "scripts/compile_batches.py"
# The batches are the same on every machine, whatever its cores, since they can show in the bytecode.
_BATCH_BYTES = 1 << 20
_OWN_TURN_BYTES = 64 << 20
_PORTABLE_MARSHAL = 2
_TIMEOUT = 2 * 3600
_ACCESS = Access(env={"PYTHONHASHSEED": "0", "PYTHONPATH": ""}, set_up_network=False)


@dataclass(frozen=True)
class Compiled:
    path: str
    crc: int
    size: int
    deflated: bytes


def stored_bytecode(store: Store, wheels: Iterable[str]) -> set[str]:
    """The stored files that hold the bytecode of the wheels with these hashes."""
    return {sha256 for wheel in wheels for sha256 in _memo(store, wheel).values()}


def _memo(store: Store, wheel: str) -> dict[str, str]:
    return store.recall(["bytecode", wheel]) or {}


def _key(wheel: InstalledWheel) -> str:
    return digest_of([LAYOUT_VERSION, wheel.locked.sha256, asdict(wheel.destination)])


class Compiler:
    """Shared by a command's cells. Each claims the wheels that no other has, and compiles those in one container."""

    def __init__(self, runner: EngineRunner, store: Store) -> None:
        self._runner, self._store = runner, store
        self._claiming = threading.Lock()
        self._results: dict[str, Future[str]] = {}

    def claim(self, wheels: Iterable[InstalledWheel]) -> list[InstalledWheel]:
        """The caller must pass what this returns to `compile`."""
        claimed = []
        with self._claiming:
            for wheel in wheels:
                if _key(wheel) in self._results:
                    continue
                result = self._results[_key(wheel)] = Future()
                known = _memo(self._store, wheel.locked.sha256).get(_key(wheel))
                if known and self._store.is_intact(known):
                    result.set_result(known)
                else:
                    claimed.append(wheel)
        return claimed

    def bytecode(self, wheel: InstalledWheel) -> Iterator[Compiled]:
        """Waits for whichever cell has claimed the wheel."""
        path = self._store.path(self._results[_key(wheel)].result())
        with path.open("rb") as stream:
            while stream.peek(1):
                for source, *rest in marshal.load(stream):
                    module = posixpath.normpath(source.decode())
                    yield Compiled(bytecode_of(module, wheel.destination.bytecode_suffix), *rest)

    def compile(self, wheels: Sequence[InstalledWheel], foundation: str) -> None:
        """The largest goes first, so that its layer can be finished and sent while the others are compiled."""
        by_size = sorted(wheels, key=lambda wheel: -wheel.locked.size)
        is_worth_a_turn = by_size and by_size[0].locked.size >= _OWN_TURN_BYTES
        with self._passing_on_errors(wheels):
            for turn in (by_size[:1], by_size[1:]) if is_worth_a_turn else (by_size,):
                with self._store.scratch() as folder:
                    self._compile(self._pack(turn, folder), foundation)

    @contextmanager
    def _passing_on_errors(self, wheels: Iterable[InstalledWheel]) -> Iterator[None]:
        """No cell must be left waiting."""
        try:
            yield
        except BaseException as error:
            for result in (self._results[_key(wheel)] for wheel in wheels):
                if not result.done():
                    result.set_exception(error)
            raise

    def _pack(self, wheels: Sequence[InstalledWheel], folder: Path) -> dict[InstalledWheel, list[Path]]:
        batches: dict[InstalledWheel, list[Path]] = {}
        for wheel in wheels:
            try:
                batches[wheel] = _write_batches(wheel, folder)
            except Refused as error:
                # Other cells may be waiting for the sound wheels.
                self._results[_key(wheel)].set_exception(error)
        return batches

    def _compile(self, batches: Mapping[InstalledWheel, list[Path]], foundation: str) -> None:
        paths = [path for own in batches.values() for path in own]
        # Removing the container takes a while, and the layers need not wait for that.
        with ExitStack() as cleanup:
            if paths:
                container = cleanup.enter_context(self._runner.created(_job(next(iter(batches)), foundation, paths)))
                _run(container, paths)
            for wheel, own in batches.items():
                sha256 = self._store.add(chunk for path in own for chunk in files.file_chunks(path))
                known = _memo(self._store, wheel.locked.sha256)
                self._store.remember(["bytecode", wheel.locked.sha256], known | {_key(wheel): sha256})
                self._results[_key(wheel)].set_result(sha256)


def _job(wheel: InstalledWheel, foundation: str, batches: Sequence[Path]) -> Job:
    python = wheel.destination
    command = [python.executable, "-BS", "-Wignore", f"{WORK}/{_SCRIPT.name}", f"{WORK}/in", f"{WORK}/out"]
    command += [python.bytecode_magic, str(python.optimize), str(FIXED_TIME)]
    sent = {f"{WORK}/{_SCRIPT.name}": _SCRIPT} | {f"{WORK}/in/{path.name}": path for path in batches}
    return Job(foundation, command, _TIMEOUT, _ACCESS, sent, user="0")


def _run(container: EngineContainer, batches: Sequence[Path]) -> None:
    """Replaces the sources in each batch's file by their bytecode."""
    outcome = container.run()
    if outcome.exit_code != 0:
        message = f"The base's Python could not compile the wheels: {outcome.output.strip()[-500:]}"
        raise Refused("build-failed", message, "Check that Python, and the engine's memory.")
    by_name = {path.name: path for path in batches}
    for name, data in container.files_in(f"{WORK}/out"):
        by_name[name].write_bytes(b"".join(data))


def _write_batches(wheel: InstalledWheel, folder: Path) -> list[Path]:
    paths = []
    for number, batch in enumerate(_batches(wheel.layout)):
        paths.append(folder / f"{wheel.name}-{number}")
        paths[-1].write_bytes(marshal.dumps(batch, _PORTABLE_MARSHAL))
    return paths


def _batches(layout: WheelLayout) -> Iterator[list[tuple[bytes, bool, bytes]]]:
    batch, size = [], 0
    with layout.file.open("rb") as file:
        for path in sorted(path for path in layout.members if path.endswith(".py")):
            member = layout.members[path]
            data = raw_bytes(file, member.deflated) if member.deflated else layout.read(member)
            # The name that pip compiles it under, which tracebacks show.
            name = f"{layout.site}/{layout.relative(path)}"
            batch.append((name.encode(), bool(member.deflated), b"".join(data)))
            size += member.size
            if size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch
