"""The shipped stacks against the vendors' tables. Tool output here is made up, in the real layouts."""

import re
from pathlib import Path

import pytest
from packaging.tags import parse_tag

from envbuild.images.draft import render_draft
from envbuild.matrix.load import load_matrix
from envbuild.packages.target import Target
from envbuild.stacks import load_stack
from envbuild.stacks.readers import diagnose, model_of, read_devices, read_version
from tests.rig import vendors
from tests.rig.project import ROOT

MUSA, ASCEND, CUDA = map(load_stack, ("musa", "ascend", "cuda"))


def test_the_musa_matrix_has_the_briefs_twelve_cells_and_the_attested_row():
    cells = {tuple(cell.axes.values()): cell for cell in load_matrix(ROOT / "matrices/musa.yaml").cells}
    by_verdict = {
        verdict: {key for key, cell in cells.items() if cell.verdict == verdict}
        for verdict in ("supported", "unverified", "rejected")
    }
    assert by_verdict["supported"] == {
        ("5.1", "2.11", "2.11.0.post1"),
        ("5.2", "2.11", "2.11.0.post1"),
        ("4.3.6", "2.9.0", "2.9.0"),
    }
    assert by_verdict["unverified"] == {(sdk, "2.7.1", "2.9.0") for sdk in ("4.3.2", "5.1", "5.2")}
    assert len(by_verdict["rejected"]) == 7
    assert all(cells[key].nearest and cells[key].reasons[0].source for key in by_verdict["rejected"])
    assert re.search("torch 2.7.1.*torch 2.9.0", cells["5.2", "2.7.1", "2.9.0"].reasons[0].text)
    notes = {sdk: " ".join(note.text for note in cells[sdk, "2.11", "2.11.0.post1"].notes) for sdk in ("5.1", "5.2")}
    assert "GIL" in notes["5.2"] and "mupti" in notes["5.1"] and "mupti" not in notes["5.2"]


TABLES = {
    ("musa", "sdk torch torch_musa"): {
        "supported": "3.1.0 2.2.0 1.3.0, 4.2.0 2.5.0 2.1.1, 4.3.5 2.7.1 2.7.0, 4.3.8 2.7.1 2.7.1.post1,"
        "5.1.0 2.9.1 2.9.1, 5.2 2.9.1.post1 2.9.1.post1, 5.2.0 2.11.0.post2 2.11.0.post2",
        "unverified": "5.3 2.11 2.11.0.post1, 6.0 2.13 2.13.0, 5.2 2.11 2.11.0.post3,"
        "4.3.2 2.7.1 2.7.1, 5.20 2.11 2.11.0.post1",
        "rejected": "4.2.0 2.9.0 2.9.0, 5.2 2.7.1 2.9.1, 5.2 2.13 2.11.0.post1",
    },
    ("ascend", "cann torch torch_npu"): {
        "supported": "9.1.0 2.12.0 2.12.0, 9.1.0 2.7.1 2.7.1.post8, 9.0.0 2.10.0 2.10.0.post2, 8.5.0 2.9.0 2.9.0,"
        "8.3.rc1 2.7.1 2.7.1, 8.2.RC1 2.5.1 2.5.1.post1, 8.1.RC1 2.1.0 2.1.0.post12",
        "unverified": "9.2.0 2.13.0 2.13.0, 9.1.0 2.9.0 2.9.0.post9, 8.3.RC1.alpha003 2.7.1 2.7.1",
        "rejected": "8.5.0 2.7.1 2.7.1, 8.3.RC1 2.7.1 2.7.1.post2, 8.5.0 2.8.0 2.9.0",
    },
    ("ascend", "cann mindspore mindformers"): {
        "supported": "9.2.0 2.11.0 2.1.0, 9.1.0 2.10.0 2.0.0, 9.0.0 2.9.0 1.9.0, 8.5.0 2.7.2 1.8.0,"
        "8.3.RC1 2.7.1 1.7.0, 8.2.RC1 2.7.0 1.6.0, 8.1.RC1 2.6.0-rc1 1.5.0, 8.0.0 2.4.10 1.3.2, 8.0.RC3 2.4.0 1.3.0",
        "unverified": "8.5.0 2.10.0 2.0.0, 9.1.0 2.10.0 3.0.0, 8.5.0 2.7.2 1.7.0",
        "rejected": "9.0.0 2.9.0 2.0.0, 8.3.RC1 2.7.1 1.8.0",
    },
}


@pytest.mark.parametrize(("stack", "axes"), TABLES)
def test_verdicts_agree_with_the_vendors_tables(load, stack, axes):
    rows = [(row.split(), verdict) for verdict, listed in TABLES[stack, axes].items() for row in listed.split(",")]
    cells = load(f"stack: {stack}\ninclude: {[dict(zip(axes.split(), row, strict=True)) for row, _ in rows]}").cells
    assert [(row, cell.verdict) for (row, _), cell in zip(rows, cells, strict=True)] == rows


@pytest.mark.parametrize("path", sorted((ROOT / "matrices").glob("*.yaml")), ids=lambda path: path.stem)
def test_each_shipped_matrix_drafts(path):
    for spec in load_matrix(path).specs.values():
        text = render_draft(spec)
        assert text.startswith("# DRAFT") and f"ARG BASE={spec.settings.base}\n" in text
        assert "{{" not in text and "import torch" not in text
        assert all(
            f"{name}==" in text or f"/{name.replace('-', '_')}-{pin}-" in text
            for name, (pin, _) in spec.axis_pins.items()
        )


def test_the_musa_drafts_take_each_sdk_from_its_own_place():
    specs = load_matrix(ROOT / "matrices/musa.yaml").specs
    drafts = {spec.cell.axes["sdk"]: render_draft(spec) for spec in specs.values() if spec.cell.verdict == "supported"}
    assert "musa_sdk:5.2.0-devel-ubuntu22.04-s5000" in drafts["5.2"] and "libmupti" not in drafts["5.2"]
    assert "musa-toolkit-5-1" in drafts["5.1"] and "ln -s libmupti.so.1.2 libmupti.so.1" in drafts["5.1"]
    assert "musa_toolkits_*4.3.6.tar.gz" in drafts["4.3.6"]
    assert re.search(
        r"--no-deps --index-url https://dl\.mthreads\.com\S+ \\\n +torch==2\.11\.0\.post1\+musa5\.2\.0", drafts["5.2"]
    )


def test_devices_are_read_from_json_and_tables():
    table = "mthreads-gmi:9.9 Driver Version:1.2.3-server\n0  MTT S4000  |00000000:12:00.0 |0%\n0  4242  python"
    for output, driver, names in (
        (vendors.gmi_json(count=2), "3.3.5-server", ["MTT S5000"] * 2),
        (table, "1.2.3-server", ["MTT S4000"]),
    ):
        host = read_devices(MUSA.run.reader, [output])
        assert (host.driver, host.devices) == (driver, names)
    assert read_devices(MUSA.run.reader, ["Driver Version:N/A"]).driver is None
    assert read_devices(ASCEND.run.reader, [vendors.npu_smi()]).devices == ["910B3"]
    assert read_devices(CUDA.run.reader, ["580.1.2, NVIDIA H100 PCIe\n"]).driver == "580.1.2"


def test_chip_names_are_matched_whole():
    chips = {"910B1": "910b", "910B2C": "910b", "910B4-1": "910b", "910B": "910", "910ProB": "910", "Ascend910": "a3"}
    chips |= {"Ascend910_9391": "a3", "310P3": "310p", "Ascend950PR": "950", "310B4": "310B4"}
    assert {name: model_of(ASCEND.run.reader, name) for name in chips} == chips


def test_the_sdk_version_falls_back_in_order():
    readers, query = MUSA.toolchain.version, 'mcc:\n{\n"version": "1"\n}\nmusa_toolkits:\n{\n\t"version":\t"4.2.0"\n}'
    mcc = "clang version 14.0.0\nmcc version 5.1.0"
    outputs = (
        [vendors.version_json("5.2.0"), query, mcc],
        ["", query, mcc],
        ["", "", mcc],
        ["", "", "clang version 14.0.0"],
    )
    assert [read_version(readers, three) for three in outputs] == ["5.2.0", "4.2.0", "5.1.0", None]


@pytest.mark.parametrize(
    ("stack", "message", "said"),
    [
        (MUSA, "RuntimeError: MUSA runtime version mismatch", "4.3.2"),
        (MUSA, "x.so: undefined symbol: musaLaunchKernelExC", "4.3.2"),
        (MUSA, "torch version must not be less than v2.9.1", "older"),
        (MUSA, "libmccl.so.2: cannot open shared object file", "MCCL"),
        (MUSA, "libmupti.so.0.9: cannot open shared object file", "another SDK"),
        (MUSA, "libmusa.so.4.0: cannot open shared object file", "newer than the SDK"),
        (MUSA, "libmusa.so.4: cannot open shared object file", "torch.compile"),
        (MUSA, "libsrv_um_MUSA.so: file too short", "driver"),
        (MUSA, "libmudnn.so.3: cannot open shared object file", "muDNN"),
        (MUSA, "The driver on your system is too old (found version 1)", "too old"),
        (MUSA, "Error 801: operation not supported", "IOMMU"),
        (MUSA, "libcudart.so.13: cannot open shared object file", "CUDA"),
        (MUSA, "/usr/bin/ld: cannot find -lmusart", "linker"),
        (ASCEND, "libhccl.so: cannot open shared object file", "CANN is absent"),
        (ASCEND, "libascend_hal.so: cannot open shared object file", "driver"),
        (ASCEND, "libatb.so: cannot open shared object file", "NNAL"),
        (ASCEND, "ACL_PRECISION_MODE, precision_mode), error code is 500001", "numpy"),
        (ASCEND, "error code is 561103", "operator package"),
        (ASCEND, "Set visible device failed, invalid device=0", "host's id"),
        (ASCEND, "No module named 'tbe.common'", "Python packages"),
        (ASCEND, "libgomp.so.1: cannot allocate memory in static TLS block", "aarch64"),
        (ASCEND, "EI0006", "rank"),
        (ASCEND, "EJ0001", "busy"),
        (ASCEND, "E30006", "rejects"),
        (ASCEND, "Two accelerators cannot be used at the same time", "CUDA build"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_known_errors_are_diagnosed_from_under_their_wrapper(stack, message, said):
    wrapper = f"Failed to load the backend extension: {stack.frameworks[0].imports[0]}"
    assert said in diagnose(stack.errors, wrapper, f"{wrapper}\n{message}\n{wrapper}").cause
    assert diagnose(stack.errors, wrapper, wrapper).wrapper


def test_wheels_are_chosen_for_the_foundations_own_machine():
    arm = Target("3.11.9", "cp311", "aarch64", "2.35", {})
    tags = (
        "cp311-cp311-manylinux_2_28_aarch64",
        "cp311-cp311-manylinux_2_28_x86_64",
        "cp311-cp311-manylinux_2_39_aarch64",
        "cp38-abi3-manylinux2014_aarch64",
    )
    assert [arm.rank(parse_tag(tag)) > 0 for tag in tags] == [True, False, False, True]


def test_no_vendor_is_named_in_the_code():
    """Help texts give examples, and one probe per framework is allowed its framework."""
    vendor = re.compile(r"musa|mthreads|ascend|\bcann\b|nvidia|cuda|\bnpu|davinci", re.IGNORECASE)
    lines = [
        f"{path.name}: {line.strip()}"
        for path in Path(ROOT / "envbuild").rglob("*.py")
        if "cli" not in path.relative_to(ROOT).parts
        for line in path.read_text(encoding="utf-8").splitlines()
        if vendor.search(line) and not re.search(r'"""|description=', line)
    ]
    assert lines == []
