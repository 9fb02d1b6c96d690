"""Reads this host's CDI files, in which vendors describe their devices for Podman."""

from pathlib import Path

import yaml

_FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))


def device_names(kind: str) -> list[str]:
    """The names of the devices of one kind, such as vendor.example/gpu."""
    names: set[str] = set()
    for folder in _FOLDERS:
        for path in [*folder.glob("*.json"), *folder.glob("*.yaml")]:
            names.update(_device_names_in(path, kind))
    return sorted(names)


def _device_names_in(path: Path, kind: str) -> list[str]:
    try:
        # JSON is YAML too, except that it may be indented with tabs.
        spec = yaml.load(path.read_bytes().replace(b"\t", b" "), yaml.BaseLoader)
        if spec["kind"] != kind:
            return []
        return [str(device["name"]) for device in spec["devices"]]
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        # Podman also ignores a file that it cannot read.
        return []
