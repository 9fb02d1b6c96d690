"""The keys of a matrix file."""

from typing import Literal

from pydantic import Field

from envbuild.model import fields
from envbuild.model.document import Format, Many
from envbuild.model.fields import When, Written
from envbuild.model.settings import Settings

Verdict = Literal["supported", "unverified", "rejected"]


class Rule(Written):
    when: When = Field({}, description="The cells that the rule applies to")
    verdict: Verdict | None = Field(None, description="With no verdict, the reason is shown as a note")
    reason: str = ""
    source: fields.Line | None = None


class Override(Settings):
    when: When


class Matrix(Settings):
    format: Format = 1
    name: fields.Repository | None = Field(None, description="The image repository; default: the file's stem")
    stack: fields.Location = Field(description="musa, ascend, cuda, cpu, or the path of a stack file")
    axes: fields.AxisLists = {}
    exclude: Many[When] = []
    include: Many[fields.Axes] = []
    overrides: Many[Override] = []
    rules: Many[Rule] = []
