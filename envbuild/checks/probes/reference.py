"""Inputs and expected values in plain Python floats, computed without any framework."""

from __future__ import annotations

import math
import random
from typing import Any, List, Sequence

from .outcomes import require

Rows = List[List[float]]
STEP_SIZE = 0.3


def rows(height: int, width: int, seed: int) -> Rows:
    """Returns values that float32 holds exactly, so that the inputs add no error."""
    generator = random.Random(seed)
    return [[generator.randrange(-(2**20), 2**20) / 2**20 for _ in range(width)] for _ in range(height)]


def factors() -> tuple[Rows, Rows]:
    return rows(48, 96, 1), rows(96, 64, 2)


def judge_product(product: Rows, tolerance: float) -> dict[str, Any]:
    left, right = factors()
    columns = list(zip(*right))
    expected = []
    for row in left:
        for column in columns:
            expected.append(math.fsum(a * b for a, b in zip(row, column)))
    computed = [value for row in product for value in row]
    require(len(computed) == len(expected), f"the product has {len(computed)} values, not {len(expected)}")
    require(all(map(math.isfinite, computed)), "the product holds NaN or infinity")
    largest_difference = max(abs(value - reference) for value, reference in zip(computed, expected))
    error = largest_difference / max(map(abs, expected))
    require(error <= tolerance, f"the product is wrong: relative error {error:.1e}, and {tolerance:.0e} is allowed")
    return {"summary": f"relative error {error:.1e}", "error": error}


def judge_step(before: float, after: float, gradients: Sequence[float], moved: Sequence[bool]) -> dict[str, Any]:
    require(math.isfinite(before), f"the loss is {before}")
    require(all(map(math.isfinite, gradients)), "the gradients hold NaN or infinity")
    require(any(gradients), "every gradient is zero")
    require(all(moved), "the step left weights unchanged")
    require(after < before, f"the step did not lower the loss: {before:.4f}, then {after:.4f}")
    return {"summary": f"loss {before:.4f} to {after:.4f}", "before": before, "after": after}
