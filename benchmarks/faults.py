"""The long, seeded fault run. Any broken promise stops it with an assertion."""

import itertools

from benchmarks.common import row, run_parts, table
from tests.rig.faults import COMMANDS, KillRun, race
from tests.rig.project import Project

SEED = 2026
KILLS = 200


def kills(project: Project) -> None:
    run, landed = KillRun(project, SEED), 0
    for command in itertools.cycle(COMMANDS):
        landed += run.kill(command)
        if landed == KILLS:
            break
    run.finish()
    table("Command", "Killed, tag old", "Killed, tag new", "Finished first")
    for command in COMMANDS:
        finished = sum(run.outcomes[command, "finished", tag] for tag in ("old", "new"))
        row(command, run.outcomes[command, "killed", "old"], run.outcomes[command, "killed", "new"], finished)


def races(project: Project) -> None:
    releases = race(project, project.generations("1", "2", "3"), processes=8, turns=10, seed=SEED)
    print(f"8 processes, 80 commands: {len(releases)} releases in one straight history")


if __name__ == "__main__":
    run_parts([kills, races])
