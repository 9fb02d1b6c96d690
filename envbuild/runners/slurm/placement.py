"""Where a command's jobs may run, and the options that tell Slurm so."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.runners.runner import Access, HoldUp, Job
from envbuild.runners.slurm.nodes import Node, list_nodes, out_of_service, select_nodes
from envbuild.runners.slurm.request import Selector, card_options

# For Slurm to start and stop the container. envbuild's own deadline comes first.
_SLACK_MINUTES = 2
# What a job asks for if it has no deadline of its own, like those of `accept`.
_OPEN_ENDED_MINUTES = 4 * 60
_WEEK_SECONDS = 7 * 86400


@dataclass(frozen=True)
class Placement:
    """As sinfo gave it at one moment."""

    partition: str | None
    selector: Selector
    nodes: Sequence[Node]
    # The partition's other nodes, if the selector has names.
    excluded: Sequence[str] = ()

    @classmethod
    def look(cls, partition: str | None, selector: Selector) -> "Placement":
        nodes = select_nodes(partition, selector)
        if not selector.names:
            return cls(partition, selector, nodes)
        names = {node.name for node in nodes}
        return cls(partition, selector, nodes, [node.name for node in list_nodes(partition) if node.name not in names])

    def hold_up(self, access: Access, node: str | None, count: int) -> HoldUp | None:
        if self.selector.names and not self.nodes:
            return HoldUp(f"no node of the partition matches {self.selector.names}", "`sinfo -N` lists the nodes.")
        return out_of_service(self.nodes, access, node, count)

    def options(self, access: Access, node: str | None, count: int) -> list[str]:
        """sbatch and srun both take these."""
        options = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--chdir=/"]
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
        """It ends the job if envbuild has been killed."""
        if chosen := os.environ.get("SBATCH_TIMELIMIT"):
            return chosen
        minutes = math.ceil(job.timeout / 60) + _SLACK_MINUTES
        if job.timeout > _WEEK_SECONDS:
            minutes = _OPEN_ENDED_MINUTES
        # Checks seldom take all of their time, and a job that asks for more than the partition allows never starts.
        return str(min([minutes, *(node.most_minutes for node in self.nodes if node.most_minutes)]))
