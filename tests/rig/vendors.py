"""Stand-ins for vendors' SDKs and tools. Their output is made up, in the layouts of the real ones."""

import json
from pathlib import Path

from tests.rig import packages

TORCH_MUSA = "2.11.0.post1+musa5.2.0"
MUSA_CELL = "sdk5.2-torch2.11-torch_musa2.11.0.post1"
CANN_HOME = "/usr/local/Ascend/cann-8.5.0"

# It "compiles" to a script that gives the kernel's sum.
_MCC = """#!/bin/sh
[ "$1" = --version ] && printf 'clang version 14.0.0\\nmcc version VERSION\\n' && exit
grep -q __global__ "$1" && printf '#!/bin/sh\\necho sum=$(($1 * $1 + ${#RIG_FAULT}))\\n' > kernel
chmod +x kernel
"""


def version_json(version):
    return json.dumps({"mcc": {"version": "0.0.0"}, "musa_toolkits": {"git tag": "none", "version": version}}, indent=1)


def musa_sdk(version):
    return {
        "/usr/local/musa/version.json": version_json(version),
        "/usr/local/musa/bin/mcc": _MCC.replace("VERSION", version),
    }


def cann_sdk():
    return {
        f"{CANN_HOME}/x86_64-linux/ascend_toolkit_install.info": "innerversion=V1\nversion=8.5.0\n",
        "/usr/local/Ascend/entry.sh": f'#!/bin/sh\nexport ASCEND_HOME_PATH={CANN_HOME} SET_ENV=loaded\nexec "$@"\n',
    }


def printing(text, status=0):
    return f"#!/bin/sh\ncat <<'END'\n{text}\nEND\nexit {status}\n"


def gmi_json(driver="3.3.5-server", name="MTT S5000", count=1):
    cards = [{"Index": str(index), "Product Name": name} for index in range(count)]
    return json.dumps({"Driver Version": driver, "Attached GPUs": str(count), "GPU": cards}, indent=4)


def plug_in_musa(engine, driver="3.3.5-server", name="MTT S5000", count=1, **details):
    engine.plug_in(
        {"/usr/bin/mthreads-gmi": printing(gmi_json(driver, name, count))}, name=name, count=count, **details
    )


def npu_smi(driver="25.5.0", name="910B3"):
    return (
        f"| npu-smi 1.0      Version: {driver}      |\n| NPU   Name   | Health | Power(W) |\n"
        f"| 2     {name}  | OK     | 90.0     |\n| 0            | 0000:01:00.0 | 0  |\n"
        "| NPU     Chip | Process id | Process name |\n| 2       0    | 4242       | python       |"
    )


def plugin_wheel(folder, name, version, requires=()):
    """It loads with torch, as the vendors' do, so that importing torch with no driver fails."""
    code = Path(__file__).with_name("stand_in_device.py").read_text() + "\n\ndef autoload():\n    pass\n"
    entry_points = f"[torch.backends]\n{name} = {name}:autoload\n"
    return packages.wheel(
        folder, name, version, requires, files={f"{name}/__init__.py": code}, entry_points=entry_points
    )
