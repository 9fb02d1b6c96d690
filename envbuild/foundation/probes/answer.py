"""Calls one probe, and leaves what it returns in a file: answer.py MODULE:FUNCTION GIVEN_JSON FILE"""

import importlib
import json
import sys

if __name__ == "__main__":
    probe, given, path = sys.argv[1:]
    module, _, function = probe.partition(":")
    answer = getattr(importlib.import_module(f".{module}", __package__), function)(json.loads(given))
    with open(path, "w", encoding="ascii") as stream:
        stream.write(json.dumps(answer))
