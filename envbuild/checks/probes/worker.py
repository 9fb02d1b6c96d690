"""Runs the probes that the supervisor asks for, and replies on a pipe that nothing else prints to."""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import sys
import traceback
from typing import Any

from .outcomes import Failed, NoDevice, TooFewDevices


def first_cause(error: BaseException) -> BaseException:
    """Returns the first exception of a chain. Vendors wrap a load failure in advice that misleads."""
    # The number of steps is limited, because a chain can be a loop.
    for _ in range(50):
        earlier = error.__cause__
        if earlier is None and not error.__suppress_context__:
            earlier = error.__context__
        if earlier is None:
            break
        error = earlier
    return error


def answer(step: dict[str, Any]) -> dict[str, Any]:
    module, _, function = step["probe"].partition(":")
    try:
        probe = getattr(importlib.import_module(f".{module}", __package__), function)
        return {"data": probe(step.get("given", {}))}
    except (Failed, NoDevice, TooFewDevices) as error:
        return {"error": str(error), "kind": type(error).__name__}
    except BaseException as error:
        traceback.print_exc()
        first = first_cause(error)
        return {"error": f"{type(first).__name__}: {first}"[:2000], "kind": "Exception"}


if __name__ == "__main__":
    faulthandler.enable()
    with os.fdopen(int(sys.argv[1]), "w") as replies:
        for line in sys.stdin:
            print(json.dumps(answer(json.loads(line))), file=replies, flush=True)
