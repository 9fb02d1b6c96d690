"""The collectives check. The probe starts torch's own launcher, which runs this module as each rank."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from typing import Any

import torch
import torch.distributed as distributed

from .outcomes import TooFewDevices, require
from .supervisor import LAUNCHER
from .torch_device import Device

_REPORT = "collectives-report:"
_VALUES = 1 << 22
_ROUNDS = 5


def check_collectives(given: dict[str, Any]) -> dict[str, Any]:
    device = Device(given)
    nodes = given.get("nodes", 1)
    ranks = device.count if device.is_card else 2 if nodes == 1 else 1
    if ranks * nodes < 2:
        raise TooFewDevices(f"it needs 2 cards, and there are {device.count}")
    # On a cluster, these two are known only once the scheduler has placed the job.
    address = given.get("address", os.environ.get("ENVBUILD_FIRST_NODE_ADDRESS", "127.0.0.1"))
    node = given.get("node", os.environ.get("ENVBUILD_NODE_RANK", "0"))
    command = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}", f"--nproc_per_node={ranks}"]
    command += [f"--node_rank={node}", f"--master_addr={address}"]
    command += [f"--master_port={given.get('port', 29500)}", LAUNCHER, "torch_collectives", json.dumps(given)]
    # With no network, the container's name resolves to nothing.
    loopback = {f"{name.upper()}_SOCKET_IFNAME": "lo" for name in ("gloo", given["backend"])}
    env = {**(loopback if address.startswith("127.") else {}), **os.environ}
    launched = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=False)
    print(launched.stdout)
    decoder = json.JSONDecoder()
    reports = [decoder.raw_decode(text)[0] for text in launched.stdout.split(_REPORT)[1:]]
    for report in reports:
        require("error" not in report, report.get("error", ""))
    require(launched.returncode == 0 and len(reports) == ranks, f"{len(reports)} of {ranks} ranks here finished")
    return device.proof(reports[0])


def _all_reduce(device: Device, rank: int, world: int) -> dict[str, Any]:
    pattern = torch.arange(_VALUES, dtype=torch.float32) % 251
    seconds = []
    for _ in range(_ROUNDS + 1):
        values = device.holding((pattern * (rank + 1)).to(device.name))
        device.synchronize()
        began = time.perf_counter()
        distributed.all_reduce(values)
        device.synchronize()
        seconds.append(time.perf_counter() - began)
        require(torch.equal(values.cpu(), pattern * (world * (world + 1) // 2)), "all-reduce gave wrong values")
    algorithm = 4 * _VALUES / sorted(seconds[1:])[_ROUNDS // 2] / 1e9
    return {
        "algorithm_gigabytes_per_second": algorithm,
        "bus_gigabytes_per_second": algorithm * 2 * (world - 1) / world,
    }


def _all_to_all(device: Device, rank: int, world: int) -> None:
    """Rank 0 sends nothing, which some libraries wait for for ever."""
    sizes = [0 if sender == 0 else 4 for sender in range(world)]
    sent = device.tensor([rank * 1000.0 + receiver for receiver in range(world) for _ in range(sizes[rank])])
    received = device.tensor([-1.0] * sum(sizes))
    distributed.all_to_all_single(received, sent, sizes, [sizes[rank]] * world)
    expected = [sender * 1000.0 + rank for sender in range(world) for _ in range(sizes[sender])]
    require(received.cpu().tolist() == expected, "all-to-all with an empty tensor gave wrong values")


def run_rank(given: dict[str, Any]) -> dict[str, Any]:
    device = Device(given, int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group(given["backend"])
    rank, world = distributed.get_rank(), distributed.get_world_size()
    speeds = _all_reduce(device, rank, world)
    _all_to_all(device, rank, world)
    distributed.barrier()
    distributed.destroy_process_group()
    summary = "{} ranks over {}; all-reduce {:.2f} GB/s, bus {:.2f} GB/s".format(
        world, given["backend"], *speeds.values()
    )
    return {"summary": summary, "ranks": world, **speeds}


if __name__ == "__main__":
    try:
        os.write(1, (_REPORT + json.dumps(run_rank(json.loads(sys.argv[1]))) + "\n").encode())
    except Exception as error:
        os.write(1, (_REPORT + json.dumps({"error": f"rank {os.environ['RANK']}: {error}"[:1000]}) + "\n").encode())
        raise
