"""The readers over real vendor output, in the folder that ENVBUILD_SAMPLES names. It is not part of this project."""

import os
import re
from pathlib import Path

import pytest

from envbuild.stacks import load_stack
from envbuild.stacks.readers import diagnose, read_version
from envbuild.workflows.proving.vendor_tool import ask_host

SAMPLES = Path(os.environ.get("ENVBUILD_SAMPLES", ""))
pytestmark = pytest.mark.skipif("ENVBUILD_SAMPLES" not in os.environ, reason="ENVBUILD_SAMPLES names no folder")
STACKS = {name: load_stack(name) for name in ("musa", "ascend", "cuda")}

HOSTS = {
    "musa/mthreads-gmi-q-json_driver3.3.5_s5000.partial.json": ("3.3.5-server", 2, "S5000"),
    "musa/mthreads-gmi-q_driver2.7.0_s90.partial.txt": ("2.7.0", 1, "S90"),
    "musa/mthreads-gmi_1.14.0_s4000.txt": ("2.7.0", 1, "S4000"),
    "musa/mthreads-gmi_2.3.2_driver5.1.0.partial.txt": ("5.1.0-server", 1, "S5000"),
    "musa/mthreads-gmi_2.3.3_s5000.partial.txt": ("3.3.8-server", 1, "S5000"),
    "ascend/npu-smi-23.0.rc3-two-versions.txt": ("23.0.rc2.3", 8, "xxx"),
    "ascend/npu-smi-310b4-23.0.0-alarm.txt": ("23.0.0", 1, "310B4"),
    "ascend/npu-smi-910b1-24.1.rc3-head.txt": ("24.1.rc3", 2, "910b"),
    "ascend/npu-smi-910b2c-23.0.2.1.txt": ("23.0.2.1", 2, "910b"),
    "ascend/npu-smi-950pr-25.7.rc1.6-head.txt": ("25.7.rc1.6", 1, "950"),
    "ascend/npu-smi-a3-25.2.0.txt": ("25.2.0", 4, "a3"),
    "ascend/npu-smi-error-8005.txt": (None, 0, None),
    "ascend/npu-smi-error-8020.txt": (None, 0, None),
    "ascend/driver-version.info-25.0.rc1.1.txt": ("25.0.rc1.1", 0, None),
    "ascend/driver-version.info-24.1.rc1.txt": ("24.1.rc1", 0, None),
}


@pytest.mark.parametrize("sample", HOSTS)
def test_driver_and_cards(sample, tmp_path, monkeypatch):
    stack = STACKS[sample.partition("/")[0]]
    tool = tmp_path / stack.run.reader.run[0].split()[0]
    tool.write_text(f"#!/bin/sh\ncat '{SAMPLES / sample}'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    host, obstacle = ask_host(stack)
    assert (host.driver, len(host.devices), host.model) == HOSTS[sample]
    assert (obstacle and obstacle.status) == ("not-run" if "error" in sample else None)


@pytest.mark.parametrize(
    ("stack", "pattern", "expected"),
    [
        ("musa", "musa/musa_version_query_*", ["3.1.0", "4.0.0", "4.2.0"]),
        ("musa", "musa/version-json_*", ["5.1.0"]),
        ("musa", "musa/mcc-version_*", ["5.1.0", None, "5.2.0"]),
        ("ascend", "ascend/toolkit-*", ["7.0.T10", "8.0.0", "8.2.RC1", "8.5.0", "8.5.0", "8.0.0"]),
        ("cuda", "ascend/nvcc-*", ["13.0"]),
    ],
)
def test_sdk_versions(stack, pattern, expected):
    toolchain = STACKS[stack].toolchain
    texts = [path.read_text() for path in sorted(SAMPLES.glob(pattern))]
    assert [read_version(toolchain.version, [text] * len(toolchain.version)) for text in texts] == expected
    if "cc-" in pattern:
        assert all(re.search(toolchain.expect, text, re.MULTILINE) for text in texts)


@pytest.mark.parametrize(
    ("sample", "status", "said"),
    [
        ("musa/error_import_stock-torch.txt", "failed", "stock"),
        ("musa/error_arch-mismatch_s3000.txt", "failed", "architecture"),
        ("musa/error_docker_runtime-binary-missing.txt", "not-run", "program is gone"),
        ("musa/error_docker_runtime-not-bound.txt", "not-run", "no card"),
        ("musa/musaInfo_error100_no-device.partial.txt", "not-run", "no usable card"),
        ("musa/musaInfo_error803_driver-mismatch.txt", "failed", "driver"),
        ("ascend/mindspore-set_device-ascend-no-cann-2.10.0.txt", "failed", "could not load CANN"),
        ("ascend/mindspore-numpy2-stderr-2.10.0.txt", "failed", "numpy"),
    ],
)
def test_errors(sample, status, said):
    known = diagnose(STACKS[sample.partition("/")[0]].errors, "", (SAMPLES / sample).read_text())
    assert known.status == status and said in known.cause
