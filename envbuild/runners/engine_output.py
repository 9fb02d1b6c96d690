"""Reads the output of a container on an engine, and holds the container to its job's deadlines."""

import threading
from collections.abc import Callable, Iterable

from envbuild.progress import timer
from envbuild.runners.runner import Container, Job

KILLED = 137
_MOST_OUTPUT = 32 << 20


def follow(container: Container, job: Job, stream: Iterable[bytes], hang_up: Callable[[], None]) -> tuple[str, bool]:
    """The output, and whether a deadline has ended it. `hang_up` ends the stream."""
    expired = threading.Event()
    output = bytearray()
    sign, patience = job.sign_of_life or ("", job.timeout)

    def expire(only_if_silent: bool) -> None:
        if not (only_if_silent and sign.encode() in output):
            expired.set()
            container.kill()
            # A process that is stuck in a driver outlives the kill, and would keep the stream open.
            hang_up()

    with timer(job.timeout, lambda: expire(False)), timer(patience, lambda: expire(True)):
        for chunk in stream:
            output += chunk
            if job.on_output:
                job.on_output(container, chunk)
            if len(output) > _MOST_OUTPUT:
                del output[_MOST_OUTPUT // 4 : _MOST_OUTPUT // 2]
    return output.decode(errors="replace"), expired.is_set()
