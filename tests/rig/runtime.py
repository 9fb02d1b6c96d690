"""An OCI runtime: runtime.py FOLDER VARIABLE RUNC-ARGUMENTS...

Like a vendor's, it edits the container's configuration and hands over to runc. It adds what FOLDER/card.json says.
"""

import json
import os
import sys

folder, variable, *arguments = sys.argv[1:]
if "create" in arguments and os.path.exists(f"{folder}/card.json"):
    path = arguments[arguments.index("--bundle") + 1] + "/config.json"
    with open(path) as config_file, open(f"{folder}/card.json") as card_file:
        config, card = json.load(config_file), json.load(card_file)
    chosen = dict(entry.split("=", 1) for entry in config["process"]["env"]).get(variable)
    if chosen == "all" and card["refuses_all"]:
        sys.exit("invalid single device parameter: all")
    if chosen or card["always"]:
        config["process"]["env"] += [f"{name}={value}" for name, value in card["env"].items()]
        for target, source in card["mounts"].items():
            config["mounts"].append(
                {"destination": target, "source": source, "type": "bind", "options": ["bind", "ro"]}
            )
        node = {"path": "/dev/mtgpu.0", "type": "c", "major": 1, "minor": 3, "fileMode": 0o666, "uid": 0, "gid": 0}
        config["linux"].setdefault("devices", []).append(node)
        with open(path, "w") as config_file:
            json.dump(config, config_file)
os.execvp("runc", ["runc", *arguments])
