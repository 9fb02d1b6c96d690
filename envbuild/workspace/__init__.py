"""The public Python API. Each module here has the methods of one group of commands."""

from envbuild.workspace.build import BuildCommands
from envbuild.workspace.inspect import InspectCommands
from envbuild.workspace.maintain import MaintainCommands
from envbuild.workspace.prove import ProveCommands
from envbuild.workspace.release import ReleaseCommands


class Workspace(BuildCommands, ProveCommands, ReleaseCommands, InspectCommands, MaintainCommands):
    """A method for each command, with the command's arguments in order and its flags as keywords.

    A method returns a result with the fields of `--json`. Where the command would exit with a code other than 0, the
    method raises `EnvbuildError`. No method prints, exits, or changes a setting of the process.
    """
