"""Typed documents and pure rules. Nothing here does I/O."""

from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

# `import envbuild` must not wait for pydantic, which most of these modules import.
if TYPE_CHECKING:
    from envbuild.model import names as names
    from envbuild.model import trust as trust
else:
    __getattr__ = modules_on_first_use(__name__)
