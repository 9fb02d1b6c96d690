"""The steps of `test` and `accept`: running an environment on hosts with cards."""

from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

# A rollback loads the code that runs checks only if it has to ask a container for the driver.
if TYPE_CHECKING:
    from envbuild.workflows.proving import driver as driver
else:
    __getattr__ = modules_on_first_use(__name__)
