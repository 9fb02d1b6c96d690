"""Writes the bash scripts that a Slurm job runs on its nodes."""

import shlex
from pathlib import Path

from envbuild.runners.apptainer.cards import CardAccess
from envbuild.runners.apptainer.script import Start, assignments
from envbuild.runners.runner import FIRST_NODE_ADDRESS, NODE_RANK

# Tells each container of a multi-node job its rank and the first node's address.
_MULTI_NODE_PREPARATION = f"""\
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
address=$(scontrol show node "$first" | grep -oE "NodeAddr=[^ ]+") || refuse "no answer: scontrol fails on $HOSTNAME"
variables+=("{NODE_RANK}=$SLURM_NODEID" "{FIRST_NODE_ADDRESS}=${{address#NodeAddr=}}")
"""

# Each node runs this. It writes its name to RANK.node when it begins, the output to RANK.log, and the exit code to
# RANK.exit. `Submission` reads those files.
_NODE_SCRIPT = """\
rank=${SLURM_NODEID:-0}
cd "$folder" && : >"$rank.log" || exit
leave() { echo "$2" >".$rank" && mv ".$rank" "$rank.$1"; }
leave node "$SLURMD_NODENAME"
# When the job is cancelled, start.sh has its scratch folder to remove.
trap : TERM
# NFS would keep the output from other hosts for half a minute, unless each write is synced.
bash start.sh 2>&1 | dd of="$rank.log" bs=64k oflag=dsync status=none
leave exit "${PIPESTATUS[0]}"
"""


def start_script(start: Start, preparation: str = "") -> str:
    """The script that starts the container with the cards that Slurm has given to the job."""
    access = start.access
    if isinstance(access, CardAccess) and access.resource:
        settings = {"gres": access.resource.partition(":")[0], "cards_from": access.stack.slurm.cards_from or ""}
        given_cards = Path(__file__).with_name("given_cards.sh").read_text(encoding="utf-8")
        preparation += assignments(settings) + given_cards
    return start.script(preparation)


def write_job(folder: Path, start: Start, node_count: int) -> Path:
    """Write a job's scripts, and return the one for sbatch.

    Slurm copies that script to the node, so it runs even on a node that cannot see `folder`.
    """
    preparation = ""
    script = assignments({"folder": str(folder)}) + _NODE_SCRIPT
    if node_count > 1:
        preparation = _MULTI_NODE_PREPARATION
        # If one node fails, srun must not kill the others, because SIGKILL leaves their scratch folders behind.
        srun = ["srun", "--export=ALL", "--kill-on-bad-exit=0", "--wait=0", "--mpi=none", "bash", "-c", script]
        script = f"trap : TERM\n{shlex.join(srun)}\n"
    folder.mkdir()
    (folder / "start.sh").write_text(start_script(start, preparation), encoding="utf-8")
    (folder / "job.sh").write_text(f"#!/bin/bash\n{script}", encoding="utf-8")
    return folder / "job.sh"
