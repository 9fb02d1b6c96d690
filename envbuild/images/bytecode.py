"""Compiles the wheels' bytecode with the foundation's own Python. Only source files go to the engine, and only once."""

import marshal
import posixpath
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from envbuild import files
from envbuild.errors import Refused
from envbuild.foundation.descriptions import bytecode_of
from envbuild.home.store import Store
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.recipe import LAYOUT_VERSION
from envbuild.images.wheel_layout import Destination, Member, WheelLayout, raw_bytes
from envbuild.model.document import digest_of
from envbuild.runners.runner import WORK, Access, EngineContainer, EngineRunner, Job
from envbuild.tarstream import FIXED_TIME

_SCRIPT = Path(__file__).parent / "scripts/compile_batches.py"
# Bytecode depends on the other files of its batch. So the size is fixed, and does not follow the machine's cores.
_BATCH_BYTES = 1 << 20
# If the largest wheel has at least this size, it is compiled in a container of its own.
_OWN_CONTAINER_BYTES = 64 << 20
# The host's Python and the image's may differ, and every version reads this format of marshal.
_PORTABLE_MARSHAL = 2
_TIMEOUT_SECONDS = 2 * 3600
_ACCESS = Access(env={"PYTHONHASHSEED": "0", "PYTHONPATH": ""}, set_up_network=False)

# A file for the script: its path, whether its content is deflated, and the content. marshal takes only plain tuples.
_SourceFile = tuple[bytes, bool, bytes]


@dataclass(frozen=True)
class Compiled:
    """One .pyc file. The CRC and the size are those of the inflated content."""

    path: str
    crc: int
    size: int
    deflated: bytes


BytecodeSource = Callable[[InstalledWheel], Iterable[Compiled]]


def stored_bytecode(store: Store, wheels: Iterable[str]) -> set[str]:
    """Return the hashes of the stored files that hold bytecode for the wheels with these hashes."""
    hashes: set[str] = set()
    for wheel_sha256 in wheels:
        hashes.update(_bytecode_index(store, wheel_sha256).values())
    return hashes


def _bytecode_index(store: Store, wheel_sha256: str) -> dict[str, str]:
    """A wheel has one stored file of bytecode for each Python. This maps `_key` to the hash of that file."""
    return store.recall(["bytecode", wheel_sha256]) or {}


def _key(wheel: InstalledWheel) -> str:
    return digest_of([LAYOUT_VERSION, wheel.locked.sha256, asdict(wheel.destination)])


class Compiler:
    """All cells of a command share one compiler. Each cell claims and compiles the wheels that no other cell has."""

    def __init__(self, runner: EngineRunner, store: Store) -> None:
        self._runner = runner
        self._store = store
        self._claim_lock = threading.Lock()
        # By `_key`: the hash of the stored file that holds a wheel's bytecode.
        self._results: dict[str, Future[str]] = {}

    def claim(self, wheels: Iterable[InstalledWheel]) -> list[InstalledWheel]:
        """Return the wheels that the caller must pass to `compile`. Other cells will wait for their bytecode."""
        claimed = []
        with self._claim_lock:
            for wheel in wheels:
                key = _key(wheel)
                if key in self._results:
                    continue
                self._results[key] = Future()
                stored = _bytecode_index(self._store, wheel.locked.sha256).get(key)
                if stored and self._store.is_intact(stored):
                    self._results[key].set_result(stored)
                else:
                    claimed.append(wheel)
        return claimed

    def bytecode(self, wheel: InstalledWheel) -> Iterator[Compiled]:
        """Wait for the cell that has claimed the wheel, and then read the wheel's bytecode."""
        sha256 = self._results[_key(wheel)].result()
        with self._store.path(sha256).open("rb") as stream:
            # The file is a series of marshalled batches.
            while stream.peek(1):
                for source, crc, size, deflated in marshal.load(stream):
                    path = bytecode_of(posixpath.normpath(source.decode()), wheel.destination.bytecode_suffix)
                    yield Compiled(path, crc, size, deflated)

    def compile(self, wheels: Sequence[InstalledWheel], foundation_id: str) -> None:
        with self._sharing_errors(wheels):
            for group in _container_groups(wheels):
                with self._store.scratch() as folder:
                    self._compile_batches(self._prepare_batches(group, folder), foundation_id)

    @contextmanager
    def _sharing_errors(self, wheels: Iterable[InstalledWheel]) -> Iterator[None]:
        """Pass an error on to the cells that wait for these wheels, so that none waits forever."""
        try:
            yield
        except BaseException as error:
            for wheel in wheels:
                result = self._results[_key(wheel)]
                if not result.done():
                    result.set_exception(error)
            raise

    def _prepare_batches(self, wheels: Sequence[InstalledWheel], folder: Path) -> dict[InstalledWheel, list[Path]]:
        batches: dict[InstalledWheel, list[Path]] = {}
        for wheel in wheels:
            try:
                batches[wheel] = _write_batches(wheel, folder)
            except Refused as error:
                # Only the damaged wheel fails. Other cells may be waiting for the rest.
                self._results[_key(wheel)].set_exception(error)
        return batches

    def _compile_batches(self, batches: Mapping[InstalledWheel, list[Path]], foundation_id: str) -> None:
        all_paths = [path for paths in batches.values() for path in paths]
        # Removing the container takes a while. It comes last, so that the layers do not wait for it.
        with ExitStack() as cleanup:
            if all_paths:
                # The wheels of one cell all have the same destination.
                python = next(iter(batches)).destination
                container = cleanup.enter_context(self._runner.created(_job(python, foundation_id, all_paths)))
                _compile_in_place(container, all_paths)
            for wheel, paths in batches.items():
                self._store_result(wheel, paths)

    def _store_result(self, wheel: InstalledWheel, batches: Sequence[Path]) -> None:
        sha256 = self._store.add(chunk for path in batches for chunk in files.file_chunks(path))
        index = _bytecode_index(self._store, wheel.locked.sha256)
        self._store.remember(["bytecode", wheel.locked.sha256], index | {_key(wheel): sha256})
        self._results[_key(wheel)].set_result(sha256)


def _container_groups(wheels: Sequence[InstalledWheel]) -> list[list[InstalledWheel]]:
    """A very large wheel goes first and alone, so that its layer can be finished and sent while the others compile."""
    largest_first = sorted(wheels, key=lambda wheel: -wheel.locked.size)
    if largest_first and largest_first[0].locked.size >= _OWN_CONTAINER_BYTES:
        return [largest_first[:1], largest_first[1:]]
    return [largest_first]


def _job(python: Destination, foundation_id: str, batches: Sequence[Path]) -> Job:
    script = f"{WORK}/{_SCRIPT.name}"
    command = [python.executable, "-BS", "-Wignore", script, f"{WORK}/in", f"{WORK}/out"]
    command += [python.bytecode_magic, str(python.optimize), str(FIXED_TIME)]
    job_files = {script: _SCRIPT} | {f"{WORK}/in/{path.name}": path for path in batches}
    return Job(foundation_id, command, timeout=_TIMEOUT_SECONDS, access=_ACCESS, files=job_files, user="0")


def _compile_in_place(container: EngineContainer, batches: Sequence[Path]) -> None:
    """Run the container, and replace the sources in each batch's file with their bytecode."""
    outcome = container.run()
    if outcome.exit_code != 0:
        message = f"The base's Python could not compile the wheels: {outcome.output.strip()[-500:]}"
        raise Refused("build-failed", message, "Check that this Python works, and that the engine has enough memory.")
    by_name = {path.name: path for path in batches}
    for name, data in container.files_in(f"{WORK}/out"):
        by_name[name].write_bytes(b"".join(data))


def _write_batches(wheel: InstalledWheel, folder: Path) -> list[Path]:
    paths = []
    for number, batch in enumerate(_batches(wheel.layout)):
        path = folder / f"{wheel.name}-{number}"
        path.write_bytes(marshal.dumps(batch, _PORTABLE_MARSHAL))
        paths.append(path)
    return paths


def _batches(layout: WheelLayout) -> Iterator[list[_SourceFile]]:
    batch = []
    batch_size = 0
    with layout.file.open("rb") as zip_file:
        for path in sorted(path for path in layout.members if path.endswith(".py")):
            member = layout.members[path]
            batch.append(_source_file(layout, zip_file, member))
            batch_size += member.size
            if batch_size >= _BATCH_BYTES:
                yield batch
                batch = []
                batch_size = 0
    if batch:
        yield batch


def _source_file(layout: WheelLayout, zip_file: IO[bytes], member: Member) -> _SourceFile:
    # pip compiles a file under this name, which may contain `..`. Tracebacks show the name.
    name = f"{layout.site}/{layout.relative(member.path)}".encode()
    if entry := member.deflated_entry:
        return name, True, b"".join(raw_bytes(zip_file, entry))
    return name, False, b"".join(layout.read(member))
