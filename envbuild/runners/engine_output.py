"""Reads the output of a container on Docker or Podman, and kills the container when its job times out."""

import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass

from envbuild.progress import timer
from envbuild.runners.output_buffer import OutputBuffer
from envbuild.runners.runner import Container, Job


@dataclass(frozen=True)
class ContainerOutput:
    text: str
    timed_out: bool


def read_output(
    container: Container, job: Job, stream: Iterable[bytes], close_stream: Callable[[], None]
) -> ContainerOutput:
    timed_out = threading.Event()
    output = OutputBuffer()

    def time_out() -> None:
        timed_out.set()
        container.kill()
        # A process that is stuck in a driver survives the kill, and would keep the stream open.
        close_stream()

    def time_out_unless_printed(text: str) -> None:
        if text not in output:
            time_out()

    with ExitStack() as timers:
        timers.enter_context(timer(job.timeout, time_out))
        if job.sign_of_life:
            text, seconds = job.sign_of_life
            timers.enter_context(timer(seconds, lambda: time_out_unless_printed(text)))
        for chunk in stream:
            output.append(chunk)
            if job.on_output:
                job.on_output(container, chunk)
    return ContainerOutput(output.text, timed_out.is_set())
