"""Opens the PyTorch device that a check asks for, and makes sure that no work falls back to another one."""

from __future__ import annotations

import importlib
import operator
from typing import Any

import torch

from .outcomes import NoDevice, require


class Device:
    def __init__(self, framework: dict[str, Any], index: int = 0) -> None:
        for module in framework.get("imports", ()):
            importlib.import_module(module)
        self.kind: str = framework["device"]
        self.is_card = self.kind != "cpu"
        self.name = f"{self.kind}:{index}" if self.is_card else "cpu"
        require(hasattr(torch, self.kind), f"torch {torch.__version__} has no device '{self.kind}'")
        self.module = getattr(torch, self.kind)
        if self.is_card:
            if not self.module.is_available():
                raise NoDevice(f"torch.{self.kind}.is_available() is False")
            self.module.set_device(index)
        self._tf32_switches = framework.get("tf32_switches", ())
        self._use_full_float32()

    def _use_full_float32(self) -> None:
        """Switches TF32 off. It costs three digits, and its default depends on the release and the operation."""
        for owner in (torch.backends, torch):
            for switch in (f"{self.kind}.matmul", f"{self.kind}.conv", *self._tf32_switches):
                try:
                    settings = operator.attrgetter(switch)(owner)
                except AttributeError:
                    continue
                settings.allow_tf32 = False
                # torch_npu calls it HF32, and ignores the other name in silence.
                if hasattr(settings, "allow_hf32"):
                    settings.allow_hf32 = False

    @property
    def count(self) -> int:
        return int(self.module.device_count()) if self.is_card else 0

    def tensor(self, values: Any) -> Any:
        return self.checked(torch.tensor(values, dtype=torch.float32).to(self.name))

    def checked(self, tensor: Any) -> Any:
        """Returns the tensor, or fails if it is not on this device."""
        require(tensor.device.type == self.kind, f"the work ran on {tensor.device}, not on {self.kind}")
        return tensor

    def synchronize(self) -> None:
        if self.is_card:
            self.module.synchronize()

    def result(self, data: dict[str, Any]) -> dict[str, Any]:
        """Adds the device and the card's name to the data of a check."""
        card = self.module.get_device_name(0) if self.is_card else None
        return {**data, "device": self.name, "card": card}
