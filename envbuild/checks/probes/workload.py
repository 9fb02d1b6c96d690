"""The default workload of `accept`: a small CNN trained on generated images."""

from __future__ import annotations

import itertools
import math
import random
import time
from typing import Any, Generator

import torch

from .torch_device import Device

_CLASSES = 10
_SIDE = 32


def _uniform(generator: random.Random, *shape: int) -> Any:
    """Returns values from -1 to 1. torch's own generator may differ between the releases that are being compared."""
    count = math.prod(shape)
    raw = bytearray(generator.getrandbits(8 * count).to_bytes(count, "little"))
    return torch.frombuffer(raw, dtype=torch.uint8).float().reshape(shape) / 127.5 - 1


class Images:
    """Each class is a pattern, and each sample that pattern under noise."""

    def __init__(self, seed: int, start: int, count: int) -> None:
        self.seed, self.start, self.count = seed, start, count
        coarse = _uniform(random.Random(seed), _CLASSES, 3, 4, 4)
        self.patterns = coarse.repeat_interleave(_SIDE // 4, 2).repeat_interleave(_SIDE // 4, 3)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Any, int]:
        generator = random.Random(self.seed * 10**9 + self.start + index)
        label = generator.randrange(_CLASSES)
        return self.patterns[label] * 0.5 + _uniform(generator, 3, _SIDE, _SIDE), label


def _model(seed: int) -> Any:
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2, padding=1),
        nn.Tanh(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(32 * (_SIDE // 4) ** 2, _CLASSES),
    )
    generator = random.Random(seed + 1)
    with torch.no_grad():
        for parameter in model.parameters():
            fan_in = max(parameter[0].numel(), 100)
            parameter.copy_(_uniform(generator, *parameter.shape) / math.sqrt(fan_in))
    return model


def _batches(settings: dict[str, Any], device: Device) -> Generator[Any, None, None]:
    count = (settings["warmup"] + settings["steps"]) * settings["batch"]
    options = {
        key: settings[key] for key in ("num_workers", "prefetch_factor", "persistent_workers") if key in settings
    }
    pin_in_loader = device.is_card and settings["pin_memory"]
    pin_in_main_thread = device.is_card and settings["pin_in_main_thread"]
    # There is more data than is used, so that the workers stay busy until the last timed step.
    images = Images(settings["seed"], 0, 2 * count)
    for batch in torch.utils.data.DataLoader(images, settings["batch"], pin_memory=pin_in_loader, **options):
        yield [part.pin_memory() for part in batch] if pin_in_main_thread else batch


def train(settings: dict[str, Any]) -> dict[str, Any]:
    device = Device(settings["framework"])
    if not device.is_card:
        # More threads would compete with the loader's workers for cores, and the times would measure that.
        torch.set_num_threads(1)
    model = _model(settings["seed"]).to(device.name)
    parameters = list(model.parameters())
    precision = getattr(torch, settings["precision"])
    batches = _batches(settings, device)

    def run(steps: int) -> tuple[list[Any], float, float]:
        """Returns the losses, the seconds in all, and the seconds spent waiting for data."""
        losses = []
        waited = 0.0
        device.synchronize()
        began = ready = time.perf_counter()
        for images, labels in itertools.islice(batches, steps):
            waited += time.perf_counter() - ready
            with torch.autocast(device.kind, dtype=precision) if precision != torch.float32 else torch.enable_grad():
                outputs = model(images.to(device.name, non_blocking=True))
            loss = torch.nn.functional.cross_entropy(outputs.float(), labels.to(device.name, non_blocking=True))
            gradients = torch.autograd.grad(device.checked(loss), parameters)
            with torch.no_grad():
                for parameter, gradient in zip(parameters, gradients):
                    parameter.add_(gradient, alpha=-0.01)
            losses.append(loss.detach())
            ready = time.perf_counter()
        device.synchronize()
        return losses, time.perf_counter() - began, waited

    early, _, _ = run(settings["warmup"])
    late, seconds, waited = run(settings["steps"])
    # This stops the loader's workers, which must not run on into another group's round.
    batches.close()
    held_out = Images(settings["seed"], 10**8, 8)
    with torch.no_grad():
        outputs = model(torch.stack([held_out[index][0] for index in range(8)]).to(device.name))
    return {
        "samples": settings["steps"] * settings["batch"],
        "seconds": seconds,
        "data_seconds": waited,
        "device_seconds": seconds - waited,
        "peak_memory": device.module.max_memory_allocated() if hasattr(device.module, "max_memory_allocated") else None,
        "losses": [loss.item() for loss in early + late],
        "outputs": outputs.cpu().flatten().tolist(),
        "device": device.name,
        "versions": {"torch": str(torch.__version__)},
    }
