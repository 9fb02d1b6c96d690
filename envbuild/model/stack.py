"""The keys of a stack file, which holds what is known about one vendor's software and cards."""

from pydantic import Field

from envbuild.model import fields
from envbuild.model.document import Format, Many
from envbuild.model.fields import AxisName, Line, When, Word, Written
from envbuild.model.matrix import Rule
from envbuild.model.proving import Framework, Kernel, KnownError, RunOptions, Toolchain
from envbuild.model.settings import StackSettings


class Axis(Written):
    package: Word | None = Field(None, description="The Python package that the axis pins")
    exact: bool = Field(False, description="true: 2.7.1 does not accept 2.7.1.post2")
    values: Many[fields.AxisValue] = Field([], description="The known names, in their right spelling")
    default: fields.AxisValue | None = Field(None, description="The value for settings, in a cell without this axis")
    device: bool = Field(False, description="true: the value is a card model, and checks must pass on it")


class StackOverride(StackSettings):
    when: When = {}


class Recipe(StackOverride):
    """One way to get a base that holds the SDK."""

    name: Word


class Stack(Written):
    format: Format = 1
    name: Word | None = None
    extends: fields.Location | None = Field(None, description="A shipped stack, or another stack file")
    starter: Word | None = Field(None, description="The shipped matrix that `init` starts from")
    axes: dict[AxisName, Axis] = {}
    packages: dict[Word, Word] = Field({}, description="The stack's own packages, and the source of each")
    forbid: Many[Line] = Field([], description="Packages that must never be installed")
    rules: Many[Rule] = []
    defaults: StackSettings = Field(default_factory=StackSettings)
    recipes: Many[Recipe] = []
    overrides: Many[StackOverride] = []
    run: RunOptions = Field(default_factory=RunOptions)
    toolchain: Toolchain | None = None
    kernel: Kernel | None = None
    frameworks: Many[Framework] = []
    errors: Many[KnownError] = []
