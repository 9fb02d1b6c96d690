"""Reads the text and YAML files that people write, and reports each problem with its line."""

from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

if TYPE_CHECKING:
    from envbuild.documents import guess_encoding as guess_encoding
else:
    __getattr__ = modules_on_first_use(__name__)
