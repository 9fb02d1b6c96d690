"""The checks for PyTorch that run in one process."""

from __future__ import annotations

import contextlib
import itertools
import time
from typing import Any

import torch

from . import reference
from .outcomes import TooFewDevices, require
from .torch_device import Device

# A copy between two cards has this many values, of 4 bytes each.
_LINK_VALUES = 1 << 24


def check_import(framework: dict[str, Any]) -> dict[str, Any]:
    device = Device(framework)
    import numpy

    # A torch built for numpy 1 still computes under numpy 2; only the conversion from and to numpy breaks.
    values = numpy.arange(6, dtype=numpy.float32)
    there = device.checked(torch.from_numpy(values).to(device.name))
    back = device.checked(there + there).cpu().numpy()
    require(back.tolist() == (values * 2).tolist(), f"a numpy round trip gave {back.tolist()}")
    return device.result({"summary": f"torch {torch.__version__}, numpy {numpy.__version__}"})


def check_matmul(framework: dict[str, Any]) -> dict[str, Any]:
    device = Device(framework)
    left, right = map(device.tensor, reference.factors())
    product = device.checked(torch.matmul(left, right))
    return device.result(reference.judge_product(product.cpu().tolist(), framework["tolerance"]))


def check_train_step(framework: dict[str, Any]) -> dict[str, Any]:
    device = Device(framework)
    return device.result(_step(device, contextlib.nullcontext(), torch.float32))


def check_amp(framework: dict[str, Any]) -> dict[str, Any]:
    device = Device(framework)
    precision = torch.bfloat16 if _has_bfloat16(device) else torch.float16
    data = _step(device, torch.autocast(device.kind, dtype=precision), precision)
    return device.result({**data, "summary": f"{precision}, {data['summary']}"})


def _has_bfloat16(device: Device) -> bool:
    if hasattr(device.module, "is_bf16_supported"):
        return bool(device.module.is_bf16_supported())
    return not device.is_card


def _step(device: Device, casting: Any, precision: Any) -> dict[str, Any]:
    """Trains for one step. It uses only linear layers, because other kernels have known faults on some cards."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 4)).to(device.name)
    inputs, targets = device.tensor(reference.rows(32, 16, 3)), device.tensor(reference.rows(32, 4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=reference.STEP_SIZE)

    def loss() -> Any:
        with casting:
            outputs = model(inputs)
        require(outputs.dtype == precision, f"the layers ran in {outputs.dtype}, not in {precision}")
        return device.checked(((outputs.float() - targets) ** 2).mean())

    def values(tensor: Any) -> Any:
        return device.checked(tensor).detach().cpu().flatten().tolist()

    weights = [values(parameter) for parameter in model.parameters()]
    before = loss()
    before.backward()
    gradients = [value for parameter in model.parameters() for value in values(parameter.grad)]
    optimizer.step()
    moved = [values(parameter) != old for parameter, old in zip(model.parameters(), weights)]
    return reference.judge_step(values(before)[0], values(loss())[0], gradients, moved)


def check_p2p(framework: dict[str, Any]) -> dict[str, Any]:
    device = Device(framework)
    if device.count < 2:
        raise TooFewDevices(f"it needs 2 cards, and there are {device.count}")
    pairs = itertools.permutations(range(device.count), 2)
    links = [_measure_link(device, source, target) for source, target in pairs]
    speeds = [link["gigabytes_per_second"] for link in links]
    direct = sum(link["direct"] for link in links)
    summary = f"{direct} of {len(links)} links are direct; {min(speeds):.1f} to {max(speeds):.1f} GB/s"
    return device.result({"summary": summary, "links": links})


def _measure_link(device: Device, source: int, target: int, copies: int = 5) -> dict[str, Any]:
    values = torch.arange(_LINK_VALUES, dtype=torch.float32)
    here = device.checked(values.to(f"{device.kind}:{source}"))
    there = device.checked(torch.zeros(_LINK_VALUES).to(f"{device.kind}:{target}"))
    seconds = []
    for _ in range(copies):
        began = time.perf_counter()
        there.copy_(here)
        device.module.synchronize(source)
        device.module.synchronize(target)
        seconds.append(time.perf_counter() - began)
    require(torch.equal(there.cpu(), values), f"a copy from card {source} to card {target} arrived changed")
    return {
        "from": source,
        "to": target,
        "direct": bool(device.module.can_device_access_peer(source, target)),
        "gigabytes_per_second": 4 * _LINK_VALUES / min(seconds) / 1e9,
    }
