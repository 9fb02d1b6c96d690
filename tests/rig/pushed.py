"""One image with real torch and the stand-in card, in a registry. Unpacking torch is slow, so variants share it."""

import yaml

AXES = {"sdk": ["5.2"], "torch": ["2.11"], "torch_musa": ["2.11.0.post1"]}
# The stand-in card has no library for collectives, so these compute on the CPU and talk over gloo.
_OVER_GLOO = {
    "extends": "musa",
    "frameworks": [{"probe": "torch", "axes": ["torch"], "device": "cpu", "backend": "gloo"}],
}


class PushedEnvironment:
    def __init__(self, builder, real, registry):
        self.builder, self.registry = builder, registry
        self.repository = f"{registry.host}/ml/pushed"
        self._keys = {"stack": "musa", "axes": AXES, "base": real["base"]}
        self._keys["sources"] = {"default": real["public"], "vendor": real["vendor"]}
        self.ref = self.variant()

    def variant(self, **keys):
        """The pushed tag. With other `checks`, it is the same image under a manifest with no evidence yet."""
        self.builder.matrix(**self._keys | keys)
        return self.builder.cell("--no-test", "--push", self.repository)["ref"]

    def over_gloo(self):
        self.builder.write("gloo.yaml", yaml.safe_dump(_OVER_GLOO))
        return self.variant(stack="./gloo.yaml")
