"""Runs one job on several nodes at the same time, with no gang scheduler, no Service and no DNS."""

import time
from collections.abc import Sequence
from dataclasses import replace

from envbuild.runners.kubernetes.api import ClusterRefusal
from envbuild.runners.kubernetes.batch import Batch
from envbuild.runners.kubernetes.batch_job import BatchJob
from envbuild.runners.kubernetes.delays import WaitPolicy
from envbuild.runners.kubernetes.objects import Object
from envbuild.runners.kubernetes.pods import keep_apart, set_variable
from envbuild.runners.runner import FIRST_NODE_ADDRESS, INBOX, NODE_RANK, Job, NotRunReason, Outcome

_ADDRESS_FILE = f"{INBOX}/first-node"
# One node may need many minutes more than another to pull the image. So each container waits for this file before
# it runs the job's command, and envbuild writes the file once all containers are running.
_WAIT_FOR_ADDRESS = (
    f"until [ -s {_ADDRESS_FILE} ]; do sleep 0.2; done; "
    f'read -r {FIRST_NODE_ADDRESS} < {_ADDRESS_FILE}; export {FIRST_NODE_ADDRESS}; exec "$@"'
)


def run_together(batch: Batch, job: Job, pods: Sequence[Object], wait_policy: WaitPolicy) -> list[Outcome]:
    waiting_job = replace(
        job,
        command=["/bin/sh", "-c", _WAIT_FOR_ADDRESS, "sh", *job.command],
        timeout=wait_policy.longest_wait + job.timeout,
        sign_of_life=None,
    )
    for rank, pod in enumerate(pods):
        set_variable(pod, NODE_RANK, str(rank))
        keep_apart(pod, batch.labels)
        batch.add(waiting_job, pod, wait_policy)
    members = batch.members

    batch.wait_until(lambda: bool(_outcomes(members)) or all(_pod_ip(member) for member in members))
    if early_outcomes := _outcomes(members):
        # One job has ended before all were running. The others would wait for it for ever.
        return _for_every_node(early_outcomes[0], members)

    _release_commands(batch, job)
    batch.wait_until(lambda: bool(_held_up_outcomes(members)) or all(member.outcome for member in members))
    if not_run := _held_up_outcomes(members):
        return _for_every_node(not_run[0], members)
    return batch.outcomes()


def _release_commands(batch: Batch, job: Job) -> None:
    """Send the first node's address to every container, which then runs the job's command."""
    address = f"{_pod_ip(batch.members[0])}\n"
    for member in batch.members:
        # From here on, the job's own timeouts apply.
        member.job = job
        member.started_at = time.monotonic()
        try:
            batch.put(member, _ADDRESS_FILE, address.encode())
        except ClusterRefusal as refusal:
            member.give_up(NotRunReason(refusal.message, refusal.hint))


def _pod_ip(member: BatchJob) -> str | None:
    """None until the job's container is running."""
    if not member.pod or member.started_at is None:
        return None
    address: str | None = member.pod["status"].get("podIP")
    return address


def _outcomes(members: Sequence[BatchJob]) -> list[Outcome]:
    """The outcomes of the jobs that have ended so far."""
    return [member.outcome for member in members if member.outcome]


def _held_up_outcomes(members: Sequence[BatchJob]) -> list[Outcome]:
    return [outcome for outcome in _outcomes(members) if outcome.not_run_reason]


def _for_every_node(outcome: Outcome, members: Sequence[BatchJob]) -> list[Outcome]:
    return [replace(outcome, node=member.node) for member in members]
