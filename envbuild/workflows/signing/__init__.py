"""What --sign and --key add to a command."""

from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

# A rollback with no key starts sooner without the code that signs.
if TYPE_CHECKING:
    from envbuild.workflows.signing import keyed_guard as keyed_guard
else:
    __getattr__ = modules_on_first_use(__name__)
