"""The commands that pip generates from a wheel's entry_points.txt."""

import configparser
import re
from collections.abc import Mapping

from envbuild.images.whiteouts import WHITEOUT

# An example is `app.cli:Tool.main [extra]`. The command imports `Tool` and calls `Tool.main`.
_TARGET = re.compile(r"(?P<module>[\w.]+)\s*:\s*(?P<function>(?P<imported>\w+)[\w.]*)\s*(\[.*\])?")
# This is byte for byte what pip writes, because the hash of a command is in the RECORD.
_COMMAND = r"""#!{python}
# -*- coding: utf-8 -*-
import re
import sys
from {module} import {imported}
if __name__ == '__main__':
    sys.argv[0] = re.sub(r'(-script\.pyw|\.exe)?$', '', sys.argv[0])
    sys.exit({function}())
"""


class BadEntryPoints(Exception):
    """The text of the exception says why the wheel cannot be installed."""


def parse_entry_points(text: str) -> dict[str, str]:
    """Map the name of each command to its target, MODULE:FUNCTION."""
    parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    # By default, configparser would change the names to lower case.
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_file(line.strip() for line in text.splitlines())
    except configparser.Error as error:
        raise BadEntryPoints(f"its entry_points.txt cannot be read ({error.message})") from None

    entry_points: dict[str, str] = {}
    for section in ("console_scripts", "gui_scripts"):
        if parser.has_section(section):
            entry_points.update(parser.items(section))
    return entry_points


def command_scripts(entry_points: Mapping[str, str], executable: str, minor_version: str) -> dict[str, bytes]:
    """Map the name of each command to the script that starts it with this Python."""
    scripts = {}
    for name, target in _rename_versioned_commands(entry_points, minor_version).items():
        match = _TARGET.fullmatch(target)
        is_file_name = "/" not in name and not name.startswith((WHITEOUT, ".."))
        if not match or not is_file_name:
            raise BadEntryPoints(f"its command `{name} = {target}` is not NAME = MODULE:FUNCTION")
        scripts[name] = _COMMAND.format(python=executable, **match.groupdict()).encode()
    return scripts


def _rename_versioned_commands(entry_points: Mapping[str, str], version: str) -> dict[str, str]:
    """The wheels of pip and setuptools name some commands after the Python that built them, and pip corrects that."""
    commands = dict(entry_points)
    for tool, old_names, new_names in (
        ("pip", r"pip[\d.]+", ["pip3", f"pip{version}"]),
        ("easy_install", r"easy_install-\d+\.\d+", [f"easy_install-{version}"]),
    ):
        if tool in commands:
            commands = {name: target for name, target in commands.items() if not re.fullmatch(old_names, name)}
            commands |= dict.fromkeys(new_names, commands[tool])
    return commands
