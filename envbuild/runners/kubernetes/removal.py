"""Removes a batch's Jobs."""

import subprocess
import sys
from collections.abc import Sequence

from envbuild.progress import Progress
from envbuild.runners.kubernetes.address import Connection, connect
from envbuild.runners.kubernetes.api import path_of
from envbuild.runners.kubernetes.jobs import BATCH_LABEL, NUMBER_LABEL


def remove_jobs(connection: Connection, batch: str, numbers: Sequence[int] = ()) -> None:
    """Remove the Jobs with these numbers, or all Jobs of the batch if there are no numbers."""
    selector = f"{BATCH_LABEL}={batch}"
    if numbers:
        selector += f",{NUMBER_LABEL} in ({','.join(map(str, numbers))})"
    jobs_path = path_of("jobs", connection.namespace)
    pods_path = path_of("pods", connection.namespace)
    connection.api.delete(jobs_path, labelSelector=selector, propagationPolicy="Background")
    # A deleted pod stays until its kubelet confirms that it has stopped. A pod that never started can go at once.
    connection.api.delete(pods_path, labelSelector=selector, fieldSelector="status.phase=Pending", gracePeriodSeconds=0)


def remove_jobs_in_background(connection: Connection, batch: str) -> None:
    """Remove a batch from a separate process, which runs `main`.

    A cluster deletes Jobs one by one, and stops when the caller disconnects. envbuild itself exits soon after Ctrl-C.
    """
    # `python -c` puts the current folder first on the path, where a user's file could hide an installed module.
    program = f"import sys; del sys.path[0]; from {__name__} import main; main()"
    command = [sys.executable, "-c", program, connection.address, batch]
    subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )


def main() -> None:
    address, batch = sys.argv[1:]
    remove_jobs(connect(address, Progress()), batch)
