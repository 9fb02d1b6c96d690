"""A module for each command, with that command's outline. The packages here hold the steps that commands share.

A command's module is loaded when it is first used, so that `check` never waits for Docker's client to be imported.
"""

from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

if TYPE_CHECKING:
    from envbuild.workflows import accept as accept
    from envbuild.workflows import bisect as bisect
    from envbuild.workflows import capture as capture
    from envbuild.workflows import check as check
    from envbuild.workflows import defaults as defaults
    from envbuild.workflows import diff as diff
    from envbuild.workflows import doctor as doctor
    from envbuild.workflows import draft as draft
    from envbuild.workflows import export as export
    from envbuild.workflows import gc as gc
    from envbuild.workflows import history as history
    from envbuild.workflows import import_ as import_
    from envbuild.workflows import init as init
    from envbuild.workflows import list_ as list_
    from envbuild.workflows import lock as lock
    from envbuild.workflows import promote as promote
    from envbuild.workflows import push as push
    from envbuild.workflows import render as render
    from envbuild.workflows import report as report
    from envbuild.workflows import rollback as rollback
    from envbuild.workflows import rollout as rollout
    from envbuild.workflows import run as run
    from envbuild.workflows import schema as schema
    from envbuild.workflows import show as show
    from envbuild.workflows import status as status
    from envbuild.workflows import test as test
    from envbuild.workflows import verify as verify
else:
    __getattr__ = modules_on_first_use(__name__)
