"""How often `accept` is right, with its default settings and real PyTorch on the CPU."""

from benchmarks.common import row, run_parts, seconds, table, with_torch
from tests.rig.project import Project

# Each is put into the image as a module that the workload's `import torch` loads.
FAULTS = {
    "slower": """
import time, torch
ours, last = torch.autograd.grad, [0.0]  # Each step is drawn out by 30% of its own time.
def grad(*arguments):
    result, now = ours(*arguments), time.perf_counter()
    while last[0] and time.perf_counter() < now + 0.3 * min(now - last[0], 0.2):
        pass
    last[0] = time.perf_counter()
    return result
torch.autograd.grad = grad
""",
    "nan": """
import torch
ours = torch.autograd.grad
torch.autograd.grad = lambda *arguments: [gradient * float("nan") for gradient in ours(*arguments)]
""",
    "workers": """
import time, torch
from torch.utils.data._utils.fetch import _MapDatasetFetcher as Fetcher
ours = Fetcher.fetch
Fetcher.fetch = lambda *arguments: (torch.utils.data.get_worker_info() and time.sleep(0.04), ours(*arguments))[1]
""",
}
HEADING = ("New environment", "Verdict", "Slowdown, % (90% interval)", "Blamed", "Group that helps", "Seconds")


def _accept(project: Project, title: str, old: str, new: str) -> None:
    replies = []
    took = seconds(lambda: replies.append(project("accept", old, new, code=None)))
    reply = replies[0]
    slowdown = "{middle:.1f} ({low:.1f} to {high:.1f})".format(**reply["groups"][1]["slowdown_percent"])
    row(title, reply["verdict"], slowdown, reply["cause"] or "", reply["helps"] or "", round(took))


def verdicts(project: Project) -> None:
    with_torch(project)
    old = project.cell()["manifest"]
    table(*HEADING)
    for name, code in FAULTS.items():
        entry_points = f"[torch.backends]\n{name} = {name}:load\n"
        project.wheel(name, "1", files={f"{name}.py": f"{code}\ndef load(): pass\n"}, entry_points=entry_points)
        with_torch(project, packages=["numpy<2", name])
        _accept(project, name, old, project.cell("--no-test")["manifest"])
    for number in range(1, 11):
        _accept(project, f"the same, run {number}", old, old)


if __name__ == "__main__":
    run_parts([verdicts])
