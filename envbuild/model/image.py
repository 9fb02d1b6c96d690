"""An image as a value: its layers, and how it runs."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from envbuild.model.document import Document, Sha256, digest_of

# BuildKit can build an image with more layers, but `docker load` and `docker pull` then refuse it.
MAX_LAYERS = 125

# The keys of an OCI configuration that change how a container runs. Only these are part of an image's id.
_RUN_CONFIGURATION = (
    *("Cmd", "Entrypoint", "Env", "ExposedPorts", "Healthcheck", "Labels"),
    *("OnBuild", "Shell", "StopSignal", "User", "Volumes", "WorkingDir"),
)
# The date is fixed, because the real time would give equal images different digests.
_CREATED = "1980-01-01T00:00:00Z"


class Image(Document):
    """An image's content, which is the same wherever it is kept. Docker's own id differs between image stores."""

    platform: str
    # The SHA-256 of each uncompressed layer, lowest first.
    layers: list[Sha256]
    config: dict[str, Any]

    @classmethod
    def of(cls, system: str, architecture: str, diff_ids: list[str], config: dict[str, Any] | None) -> "Image":
        config = config or {}
        return cls(
            platform=f"{system}/{architecture}",
            layers=[diff_id.removeprefix("sha256:") for diff_id in diff_ids],
            config={key: config[key] for key in _RUN_CONFIGURATION if config.get(key)},
        )

    @classmethod
    def of_config(cls, config: bytes) -> "Image | None":
        """Read an OCI image configuration. Return None if the bytes are something else."""
        with suppress(ValueError, KeyError, TypeError):
            data = json.loads(config)
            return cls.of(data["os"], data["architecture"], data["rootfs"]["diff_ids"], data.get("config"))
        return None

    @cached_property
    def id(self) -> str:
        return digest_of(self.as_json())

    @property
    def parts(self) -> list[str]:
        """The names of all that a place must hold: the image's id for the OCI configuration, then each layer once."""
        return [self.id, *dict.fromkeys(self.layers)]

    @property
    def env(self) -> dict[str, str]:
        variables = {}
        for entry in self.config.get("Env", []):
            name, _, value = entry.partition("=")
            variables[name] = value
        return variables

    @property
    def why_unloadable(self) -> str | None:
        if len(self.layers) > MAX_LAYERS:
            return f"it has {len(self.layers)} layers, and Docker loads and pulls at most {MAX_LAYERS}"
        return None

    def shared_depth(self, other: "Image") -> int:
        """Count the layers that the two images share, from the lowest up to the first difference."""
        depth = 0
        for layer, other_layer in zip(self.layers, other.layers, strict=False):
            if layer != other_layer:
                break
            depth += 1
        return depth

    def oci_config(self, history: Sequence[str]) -> bytes:
        """`history` says what made each layer, for `docker history`."""
        system, _, architecture = self.platform.partition("/")
        config = {
            "architecture": architecture,
            "os": system,
            "created": _CREATED,
            "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer}" for layer in self.layers]},
            "history": [{"created": _CREATED, "created_by": step} for step in history],
        }
        return json.dumps(config, sort_keys=True, separators=(",", ":")).encode()
