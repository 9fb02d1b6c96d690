"""Tells from Slurm's own words why a job did not run, and whether waiting can help."""

import re

from envbuild.runners.runner import Access, HoldUp
from envbuild.runners.slurm.request import OPTIONS_VARIABLE

_LIMITS_REMEDY = f"Set SBATCH_ACCOUNT, SBATCH_QOS, SBATCH_TIMELIMIT or {OPTIONS_VARIABLE} as your site requires."
_CARDS_REMEDY = "`sinfo -N -o '%N %P %G'` shows each node's gres. Name one with --resource, and a number with --cards."
_ABOUT_CARDS = re.compile(r"generic resource|gres|node configuration is not available", re.IGNORECASE)
# The reasons that stay until the job is changed, or an administrator acts.
_LASTING = re.compile(
    r"Partition(Config|Down|Inactive|NodeLimit|TimeLimit)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|JobHeld\w+|.*requeued held|\w+Max\w+Per(Job|Node)\w*|QOSMin\w+"
)
_TAKEN_AWAY = {
    "CANCELLED": "Run it again.",
    "TIMEOUT": "Set SBATCH_TIMELIMIT to more minutes, or use a partition that allows longer jobs.",
    "DEADLINE": "Run it again.",
    "PREEMPTED": "Run it again, or set SBATCH_QOS to one whose jobs are not preempted.",
    "NODE_FAIL": "Run it again when the node is back in service.",
    "BOOT_FAIL": "Run it again when the node is back in service.",
    "OUT_OF_MEMORY": f"Ask for more memory: {OPTIONS_VARIABLE}=--mem=32G.",
}
FINAL_STATES = {"COMPLETED", "FAILED", *_TAKEN_AWAY}


def refused(complaint: str, access: Access) -> HoldUp:
    reason = complaint.replace("sbatch: error: ", "")
    if access.resource and _ABOUT_CARDS.search(reason):
        return HoldUp(f"Slurm refused --gres={access.resource}:{access.cards}: {reason}", _CARDS_REMEDY, True)
    if re.search("partition|node", reason, re.IGNORECASE):
        return HoldUp(f"Slurm refused the job: {reason}", "`sinfo` lists the partitions, their nodes and their limits.")
    return HoldUp(f"Slurm refused the job: {reason}", _LIMITS_REMEDY)


def lasting(reason: str) -> HoldUp | None:
    if not _LASTING.fullmatch(reason):
        return None
    remedy = "`sinfo` shows the partition's state and limits." if reason.startswith("Partition") else _LIMITS_REMEDY
    return HoldUp(f"Slurm will not start the job: {reason}", remedy)


def may_be_about_nodes(reason: str) -> bool:
    """Slurm has the same words for nodes that are down, and for nodes that are only promised to other jobs."""
    return reason.startswith(("ReqNodeNotAvail", "NodeDown", "Nodes required"))


def waited_too_long(reason: str, seconds: float) -> HoldUp:
    return HoldUp(f"the job was still queued after {seconds:g} s: {reason}", "Give a longer --wait, or try later.")


def taken_away(state: str) -> HoldUp | None:
    if state not in _TAKEN_AWAY:
        return None
    return HoldUp(f"Slurm ended the job: {state}", _TAKEN_AWAY[state])
