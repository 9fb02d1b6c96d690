"""How a container on Docker gets cards that are device files, as Ascend's are."""

from types import SimpleNamespace

import pytest

from envbuild.model.proving import RunOptions
from envbuild.runners.docker_devices import docker_device_access
from envbuild.runners.options import DeviceRequest


@pytest.fixture
def access_to(tmp_path):
    """The host has the cards 2 and 10."""
    for name in ("card2", "card10", "manager", "smi"):
        (tmp_path / name).touch()
    options = RunOptions.model_validate(
        {
            "runtimes": ["vendor"],
            "select": "VISIBLE",
            "card_node": f"{tmp_path}/card",
            "without_runtime": {"nodes": [f"{tmp_path}/manager"], "mounts": [f"{tmp_path}/smi", f"{tmp_path}/absent"]},
        }
    )

    def access(devices, runtimes=("runc",)):
        engine = SimpleNamespace(runtimes=runtimes, has_runtime=runtimes.__contains__, plain_runtime="runc")
        runner = SimpleNamespace(is_local=True)
        return docker_device_access(runner, engine, "image", options, DeviceRequest(devices=devices))

    return access


def test_the_vendors_runtime_is_given_the_numbers_of_all_cards(access_to):
    access = access_to("all", runtimes=("runc", "vendor")).access
    assert (access.runtime, access.env) == ("vendor", {"VISIBLE": "2,10"})


def test_without_the_runtime_the_files_that_exist_are_passed(access_to, tmp_path):
    result = access_to("all")
    assert result.access.devices == [f"{tmp_path}/{name}" for name in ("card2", "card10", "manager")]
    assert result.access.mounts == [f"{tmp_path}/smi:{tmp_path}/smi:ro"]
    assert (result.obstacle, result.notice) == (None, None)


def test_a_named_card_that_is_left_out_gives_a_warning(access_to, tmp_path):
    result = access_to("2,7")
    assert result.access.devices == [f"{tmp_path}/card2", f"{tmp_path}/manager"]
    assert f"has no {tmp_path}/card7" in (result.notice or "")


def test_a_missing_first_card_is_named_in_the_obstacle(access_to, tmp_path):
    assert access_to("7").obstacle.endswith(f"has no {tmp_path}/card7")
