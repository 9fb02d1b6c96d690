"""Builds the project in SOURCE to a wheel in OUT with its own backend (PEP 517).

usage: build_wheel.py SOURCE OUT BACKEND BACKEND_PATH_JSON KNOWN_REQUIREMENTS_JSON

If the backend needs more than the known requirements, it writes them to OUT/requires.json and builds nothing.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import sys


def main(source: str, out: str, backend_name: str, backend_path: str, known: str) -> None:
    os.makedirs(out, exist_ok=True)
    os.chdir(source)
    sys.path[:1] = [os.path.abspath(folder) for folder in json.loads(backend_path)]
    module, _, attribute = backend_name.partition(":")
    backend = functools.reduce(getattr, filter(None, attribute.split(".")), importlib.import_module(module))
    needed: list[str] = getattr(backend, "get_requires_for_build_wheel", list)()
    if set(needed) <= set(json.loads(known)):
        backend.build_wheel(out)
    else:
        with open(os.path.join(out, "requires.json"), "w", encoding="utf-8") as stream:
            json.dump(needed, stream)


if __name__ == "__main__":
    main(*sys.argv[1:])
