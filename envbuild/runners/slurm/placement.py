"""Where a command's jobs may run, and the options that tell Slurm so."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.runners.runner import Access, Job, NotRunReason
from envbuild.runners.slurm.nodes import Node, hold_up_by_outage, list_nodes, select_nodes
from envbuild.runners.slurm.request import Selector, card_options

# Extra time for Slurm to start and stop the container, so that envbuild's own timeout comes first.
_SLACK_MINUTES = 2
# A timeout of more than a week means that the job has none, as in `accept`. Such a job asks for this time.
_OPEN_ENDED_MINUTES = 4 * 60
_WEEK_SECONDS = 7 * 86400


@dataclass(frozen=True)
class Placement:
    """The nodes that jobs may use, as sinfo listed them at one moment."""

    partition: str | None
    selector: Selector
    nodes: Sequence[Node]
    # If the selector names nodes, these are the partition's other nodes.
    excluded: Sequence[str] = ()

    @classmethod
    def from_sinfo(cls, partition: str | None, selector: Selector) -> "Placement":
        nodes = select_nodes(partition, selector)
        if not selector.names:
            return cls(partition, selector, nodes)
        selected = {node.name for node in nodes}
        excluded = [node.name for node in list_nodes(partition) if node.name not in selected]
        return cls(partition, selector, nodes, excluded)

    def not_run_reason(self, access: Access, node: str | None = None, node_count: int = 1) -> NotRunReason | None:
        """Why a job cannot start on these nodes, or None if it can."""
        if self.selector.names and not self.nodes:
            return NotRunReason(
                f"no node of the partition matches {self.selector.names}", "`sinfo -N` lists the nodes."
            )
        return hold_up_by_outage(self.nodes, access, node, node_count)

    def options(self, access: Access, node: str | None = None, node_count: int = 1) -> list[str]:
        """The options that place a job. Both sbatch and srun take them."""
        options = [f"--nodes={node_count}", f"--ntasks={node_count}", "--ntasks-per-node=1", "--chdir=/"]
        options += [*card_options(access), *self.selector.feature_options]
        if self.partition:
            options.append(f"--partition={self.partition}")
        if node:
            options.append(f"--nodelist={node}")
        elif self.excluded:
            # With --nodelist, the job would get every node that is named.
            options.append(f"--exclude={','.join(self.excluded)}")
        return options

    def time_limit(self, job: Job) -> str:
        """The value of --time. With it, Slurm ends the job even if envbuild has been killed."""
        if configured := os.environ.get("SBATCH_TIMELIMIT"):
            return configured
        minutes = math.ceil(job.timeout / 60) + _SLACK_MINUTES
        if job.timeout > _WEEK_SECONDS:
            minutes = _OPEN_ENDED_MINUTES
        # Checks seldom take all of their time, and a job that asks for more than the partition allows never starts.
        partition_limits = [node.max_minutes for node in self.nodes if node.max_minutes]
        return str(min([minutes, *partition_limits]))
