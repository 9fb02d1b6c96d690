"""Removes a batch's Jobs."""

import subprocess
import sys
from collections.abc import Sequence

from envbuild.progress import Progress
from envbuild.runners.kubernetes.address import Connection, connect
from envbuild.runners.kubernetes.api import path_of
from envbuild.runners.kubernetes.jobs import BATCH_LABEL, NUMBER_LABEL


def remove_jobs(connection: Connection, batch: str, numbers: Sequence[int] = ()) -> None:
    """With no numbers, all of them."""
    api, namespace, selector = connection.api, connection.namespace, f"{BATCH_LABEL}={batch}"
    if numbers:
        selector += f",{NUMBER_LABEL} in ({','.join(map(str, numbers))})"
    api.delete(path_of("jobs", namespace), labelSelector=selector, propagationPolicy="Background")
    # A pod waits for its kubelet to confirm that it has stopped. One that never started has no need to.
    pending = "status.phase=Pending"
    api.delete(path_of("pods", namespace), labelSelector=selector, fieldSelector=pending, gracePeriodSeconds=0)


def remove_jobs_after_exit(connection: Connection, batch: str) -> None:
    """A cluster deletes Jobs one by one, and stops when the caller hangs up, as envbuild does soon after Ctrl-C."""
    nowhere = subprocess.DEVNULL
    # Without the user's folder on the path, whose files would come before the installed modules.
    program = f"import sys; del sys.path[0]; from {__name__} import main; main()"
    command = [sys.executable, "-c", program, connection.address, batch]
    subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)


def main() -> None:
    address, batch = sys.argv[1:]
    remove_jobs(connect(address, Progress()), batch)
