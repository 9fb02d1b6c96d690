"""The command line: it parses arguments, calls a method of `Workspace`, and prints the result."""

import gc
from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

# Only a terminal needs bars, and the library that draws them is slow to import.
if TYPE_CHECKING:
    from envbuild.cli import bars as bars
else:
    __getattr__ = modules_on_first_use(__name__)

# A short command spends most of its time on imports, during which looking for garbage is wasted.
gc.set_threshold(200_000)
