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
    ranks = _ranks_per_node(device, nodes)
    if ranks * nodes < 2:
        raise TooFewDevices(f"it needs 2 cards, and there are {device.count}")

    launcher = _launch_ranks(given, nodes, ranks)
    print(launcher.stdout)
    decoder = json.JSONDecoder()
    reports = [decoder.raw_decode(text)[0] for text in launcher.stdout.split(_REPORT)[1:]]
    for report in reports:
        require("error" not in report, report.get("error", ""))
    require(launcher.returncode == 0 and len(reports) == ranks, f"{len(reports)} of {ranks} ranks here finished")
    return device.result(reports[0])


def _ranks_per_node(device: Device, nodes: int) -> int:
    if device.is_card:
        return device.count
    # On the CPU, two ranks in all are enough.
    return 2 if nodes == 1 else 1


def _launch_ranks(given: dict[str, Any], nodes: int, ranks: int) -> subprocess.CompletedProcess[str]:
    # On a cluster, these two are known only once the scheduler has placed the job.
    address = given.get("address", os.environ.get("ENVBUILD_FIRST_NODE_ADDRESS", "127.0.0.1"))
    node = given.get("node", os.environ.get("ENVBUILD_NODE_RANK", "0"))
    command = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}", f"--nproc_per_node={ranks}"]
    command += [f"--node_rank={node}", f"--master_addr={address}", f"--master_port={given.get('port', 29500)}"]
    command += [LAUNCHER, "torch_collectives", json.dumps(given)]
    env = dict(os.environ)
    if address.startswith("127."):
        # With no network, the container's name does not resolve, so the libraries are told to use loopback.
        for library in ("gloo", given["backend"]):
            env.setdefault(f"{library.upper()}_SOCKET_IFNAME", "lo")
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=False)


def _all_reduce(device: Device, rank: int, world: int) -> dict[str, Any]:
    pattern = torch.arange(_VALUES, dtype=torch.float32) % 251
    seconds = []
    for _ in range(_ROUNDS + 1):
        values = device.checked((pattern * (rank + 1)).to(device.name))
        device.synchronize()
        began = time.perf_counter()
        distributed.all_reduce(values)
        device.synchronize()
        seconds.append(time.perf_counter() - began)
        require(torch.equal(values.cpu(), pattern * (world * (world + 1) // 2)), "all-reduce gave wrong values")
    # The first round is a warm-up.
    median_seconds = sorted(seconds[1:])[_ROUNDS // 2]
    algorithm = 4 * _VALUES / median_seconds / 1e9
    return {
        "algorithm_gigabytes_per_second": algorithm,
        "bus_gigabytes_per_second": algorithm * 2 * (world - 1) / world,
    }


def _all_to_all(device: Device, rank: int, world: int) -> None:
    """Rank 0 sends empty tensors, because some libraries hang on those."""
    sizes = [0 if sender == 0 else 4 for sender in range(world)]
    # Each value says who sent it, and to whom.
    outgoing, expected = [], []
    for peer in range(world):
        outgoing += [rank * 1000.0 + peer] * sizes[rank]
        expected += [peer * 1000.0 + rank] * sizes[peer]
    sent = device.tensor(outgoing)
    received = device.tensor([-1.0] * sum(sizes))
    distributed.all_to_all_single(received, sent, sizes, [sizes[rank]] * world)
    require(received.cpu().tolist() == expected, "all-to-all with an empty tensor gave wrong values")


def run_rank(given: dict[str, Any]) -> dict[str, Any]:
    device = Device(given, int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group(given["backend"])
    rank, world = distributed.get_rank(), distributed.get_world_size()
    speeds = _all_reduce(device, rank, world)
    _all_to_all(device, rank, world)
    distributed.barrier()
    distributed.destroy_process_group()
    algorithm, bus = speeds["algorithm_gigabytes_per_second"], speeds["bus_gigabytes_per_second"]
    summary = f"{world} ranks over {given['backend']}; all-reduce {algorithm:.2f} GB/s, bus {bus:.2f} GB/s"
    return {"summary": summary, "ranks": world, **speeds}


def _report(data: dict[str, Any]) -> None:
    """Uses a single write, so that the reports of several ranks do not mix."""
    os.write(1, f"{_REPORT}{json.dumps(data)}\n".encode())


if __name__ == "__main__":
    try:
        _report(run_rank(json.loads(sys.argv[1])))
    except Exception as error:
        _report({"error": f"rank {os.environ['RANK']}: {error}"[:1000]})
        raise
