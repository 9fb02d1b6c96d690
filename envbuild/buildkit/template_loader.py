"""Loads and renders templates with Jinja. It is a module of its own because Jinja is slow to import."""

from collections.abc import Callable, Mapping
from typing import Any

import jinja2

from envbuild.errors import BadInput
from envbuild.resources import DATA


class TemplateLoader:
    """Compiles a template once, and again when the template's file has changed."""

    def __init__(self, filters: Mapping[str, Callable[..., Any]], functions: Mapping[str, Callable[..., Any]]) -> None:
        self.environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader([DATA / "templates", DATA]),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        self.environment.filters.update(filters)
        self.environment.globals.update(functions)

    def render(self, template: str, values: Mapping[str, object]) -> str:
        try:
            return self.environment.get_template(template).render(values)
        except jinja2.TemplateError as error:
            # Only a syntax error knows its file and line.
            file = getattr(error, "filename", template)
            line = getattr(error, "lineno", 1)
            raise BadInput("bad-template", f"{file}:{line}: {error}.", "Correct the template.") from None
