"""`init` with a simulated vendor's tool on PATH."""

import os
import pty
import subprocess

import pytest

from tests.rig import vendors


@pytest.fixture
def host(project):
    """Gives the host one tool, and no other vendor's."""
    project.env["PATH"] = str(project.folder / "bin")

    def with_tool(name, output):
        project.write(f"bin/{name}", f"#!/bin/sh\nprintf '%s\\n' '{output}'\n").chmod(0o755)

    return with_tool


def axes_of(project, *names):
    cells = project("check")["cells"]
    assert "rejected" not in [cell["verdict"] for cell in cells]
    return {tuple(cell["axes"][name] for name in names) for cell in cells}


@pytest.mark.parametrize(
    ("driver", "card", "expected"),
    [("25.5.0", "910B3", {("8.5.0", "910b")}), ("26.0.0", "Ascend910", {("9.0.0", "a3")})],
)
def test_it_finds_the_stack_the_chip_and_the_sdk_of_the_driver(project, host, driver, card, expected):
    host("npu-smi", vendors.npu_smi(driver, card))
    assert project("init", "--detect")["host"] == f"1 x {card}, with driver {driver}"
    assert axes_of(project, "cann", "chip") == expected


def test_a_driver_that_no_sdk_was_released_with_excludes_nothing(project, host):
    host("npu-smi", vendors.npu_smi("25.0.RC1"))
    assert "released with driver 25.0.RC1" in project("init", "--detect")["warnings"][0]
    assert len(axes_of(project, "cann")) == 3


def test_cells_that_cannot_work_on_the_card_are_left_out(project, host):
    host("mthreads-gmi", vendors.gmi_json(name="MTT S80"))
    project("init", "musa", "--detect")
    assert axes_of(project, "gpu") == {("S80",)}
    assert ("5.2",) not in axes_of(project, "sdk")


def test_on_the_default_card_cells_keep_their_names_and_the_file_keeps_its_notes(project, host):
    host("mthreads-gmi", vendors.gmi_json(name="MTT S5000"))
    project("init", "--detect")
    project("init", "musa", "--output=usual.yaml")
    assert project("check")["buildable"] == project("check", "usual.yaml")["buildable"]
    assert "archives in sdk/4.3.2/" in (project.folder / "envbuild.yaml").read_text()


def test_cells_that_need_a_newer_driver_are_left_out(project, host):
    host("nvidia-smi", "575.57.08, NVIDIA H100")
    project("init", "--detect")
    assert axes_of(project, "cuda") == {("12.8",)}


def test_if_nothing_fits_it_says_so_and_writes_the_usual_starter(project, host):
    host("nvidia-smi", "470.1, NVIDIA T4")
    assert "No starter cell fits" in project("init", "--detect")["warnings"][0]
    assert axes_of(project, "cuda") == {("12.8",), ("13.0",)}


def test_with_no_card_it_needs_a_stack(project, host):
    host("mthreads-gmi", "")
    assert "ascend, cpu, cuda, musa" in project.error("init", "--detect", code=2)
    assert "No card of the musa stack" in project("init", "musa", "--detect")["warnings"][0]


def test_it_looks_only_in_a_terminal_unless_it_is_told_to(project, host):
    host("npu-smi", vendors.npu_smi())
    project("init", "ascend", "--output=piped.yaml")
    assert len(project("check", "piped.yaml")["cells"]) == 5

    ours, theirs = pty.openpty()
    with project.start("init", stdin=theirs, stdout=theirs, stderr=subprocess.DEVNULL) as process:
        assert process.wait(60) == 0
    assert b"This host has 1 x 910B3, with driver 25.5.0." in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert len(project("check")["cells"]) == 2
