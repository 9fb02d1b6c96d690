"""Turns Slurm's errors, pending reasons and job states into a `NotRunReason`: why a job did not run, and what to do."""

import re

from envbuild.runners.runner import Access, NotRunReason
from envbuild.runners.slurm.request import OPTIONS_VARIABLE

_LIMITS_REMEDY = f"Set SBATCH_ACCOUNT, SBATCH_QOS, SBATCH_TIMELIMIT or {OPTIONS_VARIABLE} as your site requires."
_CARDS_REMEDY = "`sinfo -N -o '%N %P %G'` shows each node's gres. Name one with --resource, and a number with --cards."
_ERROR_ABOUT_CARDS = re.compile(r"generic resource|gres|node configuration is not available", re.IGNORECASE)
# A job that is pending for one of these reasons stays so until it is changed, or an administrator acts.
_PERMANENT_REASON = re.compile(
    r"Partition(Config|Down|Inactive|NodeLimit|TimeLimit)"
    r"|BadConstraints"
    r"|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed"
    r"|JobHeld\w+"
    r"|.*requeued held"
    r"|\w+Max\w+Per(Job|Node)\w*"
    r"|QOSMin\w+"
)
# The states of a job that Slurm has ended, each with its remedy.
_ENDED_BY_SLURM = {
    "CANCELLED": "Run it again.",
    "TIMEOUT": "Set SBATCH_TIMELIMIT to more minutes, or use a partition that allows longer jobs.",
    "DEADLINE": "Run it again.",
    "PREEMPTED": "Run it again, or set SBATCH_QOS to one whose jobs are not preempted.",
    "NODE_FAIL": "Run it again when the node is back in service.",
    "BOOT_FAIL": "Run it again when the node is back in service.",
    "OUT_OF_MEMORY": f"Ask for more memory: {OPTIONS_VARIABLE}=--mem=32G.",
}
FINAL_STATES = {"COMPLETED", "FAILED", *_ENDED_BY_SLURM}


def from_sbatch_error(stderr: str, access: Access) -> NotRunReason:
    error = stderr.replace("sbatch: error: ", "")
    if access.resource and _ERROR_ABOUT_CARDS.search(error):
        reason = f"Slurm refused --gres={access.resource}:{access.cards}: {error}"
        return NotRunReason(reason, _CARDS_REMEDY, is_about_cards=True)
    if re.search("partition|node", error, re.IGNORECASE):
        return NotRunReason(
            f"Slurm refused the job: {error}", "`sinfo` lists the partitions, their nodes and their limits."
        )
    return NotRunReason(f"Slurm refused the job: {error}", _LIMITS_REMEDY)


def from_pending_reason(reason: str) -> NotRunReason | None:
    """None if the job may still start."""
    if not _PERMANENT_REASON.fullmatch(reason):
        return None
    remedy = "`sinfo` shows the partition's state and limits." if reason.startswith("Partition") else _LIMITS_REMEDY
    return NotRunReason(f"Slurm will not start the job: {reason}", remedy)


def may_mean_nodes_are_down(reason: str) -> bool:
    """Slurm gives the same reasons for nodes that are down, and for nodes that are only reserved for other jobs."""
    return reason.startswith(("ReqNodeNotAvail", "NodeDown", "Nodes required"))


def from_long_wait(reason: str, seconds: float) -> NotRunReason:
    return NotRunReason(
        f"the job was still queued after {seconds:g} s: {reason}", "Give a longer --wait, or try later."
    )


def from_job_state(state: str) -> NotRunReason | None:
    """None unless Slurm has ended the job."""
    if state not in _ENDED_BY_SLURM:
        return None
    return NotRunReason(f"Slurm ended the job: {state}", _ENDED_BY_SLURM[state])
