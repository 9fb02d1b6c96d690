"""The checks for MindSpore, which falls back to the CPU in silence unless told its device."""

from __future__ import annotations

from typing import Any

import mindspore
import numpy

from . import reference
from .outcomes import require


def _select_device(framework: dict[str, Any]) -> str:
    device: str = framework["device"]
    if mindspore.get_context("device_target") != device:
        if hasattr(mindspore, "set_device"):
            mindspore.set_device(device)
        else:
            mindspore.set_context(device_target=device)
    target = mindspore.get_context("device_target")
    require(target == device, f"MindSpore's target is {target}, not {device}")
    return device


def _tensor(values: Any) -> Any:
    return mindspore.Tensor(numpy.array(values, dtype=numpy.float32))


def _values(result: Any, device: str) -> Any:
    """Copies a result to the host. Newer releases also say which device holds it, and that is checked."""
    location = getattr(result, "device", None)
    if isinstance(location, str):
        require(location.startswith(device), f"the work ran on {location}, not on {device}")
    return result.asnumpy().tolist()


def check_import(framework: dict[str, Any]) -> dict[str, Any]:
    device = _select_device(framework)
    values = _tensor([0, 1, 2])
    back = _values(values + values, device)
    require(back == [0, 2, 4], f"a numpy round trip gave {back}")
    return {"summary": f"mindspore {mindspore.__version__}, numpy {numpy.__version__}", "device": device}


def check_matmul(framework: dict[str, Any]) -> dict[str, Any]:
    device = _select_device(framework)
    product = mindspore.ops.matmul(*map(_tensor, reference.factors()))
    return {**reference.judge_product(_values(product, device), framework["tolerance"]), "device": device}


def check_train_step(framework: dict[str, Any]) -> dict[str, Any]:
    device = _select_device(framework)
    mindspore.set_seed(0)
    model = mindspore.nn.SequentialCell(mindspore.nn.Dense(16, 32), mindspore.nn.Tanh(), mindspore.nn.Dense(32, 4))
    inputs, targets = _tensor(reference.rows(32, 16, 3)), _tensor(reference.rows(32, 4, 4))
    optimizer = mindspore.nn.SGD(model.trainable_params(), learning_rate=reference.STEP_SIZE)

    def loss() -> Any:
        return ((model(inputs) - targets) ** 2).mean()

    weights = [parameter.asnumpy().tolist() for parameter in optimizer.parameters]
    before, gradients = mindspore.value_and_grad(loss, None, optimizer.parameters)()
    first = _values(before, device)
    flat = [value for gradient in gradients for value in gradient.asnumpy().flatten().tolist()]
    optimizer(gradients)
    moved = [parameter.asnumpy().tolist() != old for parameter, old in zip(optimizer.parameters, weights)]
    return {**reference.judge_step(first, _values(loss(), device), flat, moved), "device": device}
