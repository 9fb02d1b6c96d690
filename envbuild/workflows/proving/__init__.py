"""Runs an environment's checks on hosts with cards. These are the steps of `test`, which other commands share."""

from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

# A rollback loads the code that runs checks only if it has to ask a container for the driver.
if TYPE_CHECKING:
    from envbuild.workflows.proving import driver as driver
else:
    __getattr__ = modules_on_first_use(__name__)
