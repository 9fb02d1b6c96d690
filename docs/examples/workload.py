"""A workload for `envbuild accept --run`: settings in, JSON lines out. Put your own model and data in its place."""

import itertools
import json
import os
import time

import torch

settings = json.loads(os.environ["ENVBUILD_SETTINGS"])
torch.manual_seed(settings["seed"])
device = settings["device"]
count = (settings["warmup"] + settings["steps"]) * settings["batch"]
data = torch.utils.data.TensorDataset(torch.randn(count, 64), torch.randn(count, 1))
model = torch.nn.Linear(64, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

# Group 3 has no prefetch_factor and no persistent_workers, so pass on only what is there.
names = ("num_workers", "prefetch_factor", "persistent_workers", "pin_memory")
batches = iter(torch.utils.data.DataLoader(data, settings["batch"], **{n: settings[n] for n in names if n in settings}))


def train(steps: int) -> tuple[float, float]:
    waited = 0.0
    began = ready = time.perf_counter()
    for inputs, targets in itertools.islice(batches, steps):
        waited += time.perf_counter() - ready
        if settings.get("pin_in_main_thread") and device != "cpu":
            inputs = inputs.pin_memory()
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs.to(device)), targets.to(device))
        loss.backward()
        optimizer.step()
        # item() waits for the device, so the clock stops at the same boundary in every group.
        print(json.dumps({"loss": loss.item()}))
        ready = time.perf_counter()
    return time.perf_counter() - began, waited


train(settings["warmup"])
seconds, waited = train(settings["steps"])
samples = settings["steps"] * settings["batch"]
print(json.dumps({"samples": samples, "seconds": seconds, "data_seconds": waited, "device": str(model.weight.device)}))
