"""The pure rules: acceptance and exit codes."""

import math
import random
from collections import Counter

import pytest

from envbuild.errors import BadInput, Interrupted, Refused, Unavailable, overall_error
from envbuild.model.acceptance import Group, Round, is_too_noisy, judge_upgrade
from envbuild.model.manifest import Annotations, CheckDefinition, Inventory, Manifest
from envbuild.model.proving import RunOptions

MANIFEST = Manifest(
    name="train",
    cell="default",
    platform="linux/amd64",
    layers=[],
    config={},
    inventory=Inventory(),
    run=RunOptions(),
    checks=[
        CheckDefinition(name="matmul", timeout=1, model="S5000"),
        CheckDefinition(name="p2p", timeout=1, optional=True),
    ],
    annotations=Annotations(created="", envbuild=""),
)


def test_annotations_are_outside_a_manifests_id_and_all_else_inside():
    def changed(**fields):
        return Manifest.model_validate(MANIFEST.compact() | fields).id != MANIFEST.id

    assert not changed(annotations={"created": "later", "envbuild": "9"})
    assert changed(config={"Env": ["A=1"]}) and changed(checks=[]) and changed(run={"shm_size": "1g"})


def groups(seconds, *, noise=0.0, seed=0, waits=(0, 0, 0, 0), losses=(2.0, 1.0)):
    chance = random.Random(seed)
    return [
        Group(
            index + 1,
            "",
            "",
            {},
            [
                Round(
                    samples=1,
                    seconds=time * math.exp(chance.gauss(0, noise)),
                    data_seconds=wait,
                    losses=losses if index else (2.0, 1.0),
                )
                for _ in range(6)
            ],
        )
        for index, (time, wait) in enumerate(zip(seconds, waits, strict=True))
    ]


def test_noise_reads_neither_as_a_regression_nor_as_a_pass():
    def verdicts(seconds, noise):
        return Counter(judge_upgrade(groups(seconds, noise=noise, seed=seed), 10, 0.02).verdict for seed in range(100))

    assert verdicts((1, 1, 1, 1), 0.02) == {"accepted": 100}
    assert verdicts((1, 1.3, 1.3, 1.3), 0.02) == {"rejected": 100}
    assert verdicts((1, 1, 1, 1), 0.3)["rejected"] <= 5 and verdicts((1, 1.3, 1.3, 1.3), 0.3)["accepted"] <= 5


@pytest.mark.parametrize(
    ("seconds", "details", "expected"),
    [
        ((1, 1, 1, 1), {"losses": (2.0, math.nan)}, ("rejected", None, None)),
        ((1, 1, 1, 1), {"losses": (2.0, 1.2)}, ("rejected", None, None)),
        ((1, 1, 1, 1), {"losses": (2.0, 1.001)}, ("accepted", None, None)),
        ((1, 2, 2, 2), {}, ("rejected", "compute", None)),
        ((1, 2, 2, 1), {}, ("rejected", "data-pipeline", 4)),
        ((1, 2, 2, 2), {"waits": (0, 1, 1, 1)}, ("rejected", "data-pipeline", None)),
    ],
)
def test_acceptance_verdicts_and_blame(seconds, details, expected):
    judgement = judge_upgrade(groups(seconds, **details), 10, 0.02)
    assert (judgement.verdict, judgement.cause, judgement.helps) == expected


def test_exit_codes_beat_each_other_in_order():
    errors = [None, Unavailable("a", ""), Refused("b", ""), BadInput("c", ""), Interrupted()]
    assert overall_error([("cell", None)]) is None
    worst = [overall_error([("cell", error) for error in errors[:count]]) for count in range(2, 6)]
    assert [error.exit_code for error in worst] == [3, 1, 2, 130]


def test_more_rounds_are_wanted_only_where_noise_hides_the_answer():
    assert is_too_noisy(groups((1, 1.1, 1, 1), noise=0.2), 10)
    assert not is_too_noisy(groups((1, 1, 1, 1), noise=0.001), 10)
    assert not is_too_noisy(groups((1, 1.5, 1, 1), noise=0.001), 10)
    assert not is_too_noisy(groups((1, 1.1, 1, 1), noise=0.2, losses=(math.nan, 1.0)), 10)
