"""A host with a stand-in card, which the rig's OCI runtime adds to containers as a vendor's would."""

import json
import sys
from pathlib import Path


class HostWithCards:
    """For a class that has a `folder` of its own."""

    folder: Path

    def runtime_program(self, name, variable):
        wrapper = self.folder / f"runtime-{name}"
        script = Path(__file__).with_name("runtime.py")
        # A container takes several calls, and only `create` is worth starting a Python for.
        create = f'exec {sys.executable} -SI {script} {self.folder} {variable} "$@"'
        wrapper.write_text(f'#!/bin/sh\ncase " $* " in *" create "*) {create};; esac\nexec runc "$@"\n')
        wrapper.chmod(0o755)
        return str(wrapper)

    def plug_in(self, tools, *, name="MTT S5000", count=1, fault="", refuses_all=False, always=False):
        """What the vendor runtimes add from now on. `tools` maps a path in the container to a file's text."""
        mounts = {}
        for index, (target, text) in enumerate(tools.items()):
            tool = self.folder / f"tool-{index}"
            tool.write_text(text)
            tool.chmod(0o755)
            mounts[target] = str(tool)
        env = {"RIG_CARDS": count, "RIG_CARD": name, "RIG_FAULT": fault}
        card = {"mounts": mounts, "env": env, "refuses_all": refuses_all, "always": always}
        (self.folder / "card.json").write_text(json.dumps(card))

    def unplug(self):
        (self.folder / "card.json").unlink(missing_ok=True)
