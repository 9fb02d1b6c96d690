"""The options of a requirements file. They apply to that file's packages and to their dependencies."""

from dataclasses import dataclass, field

from envbuild.model.names import package_name
from envbuild.model.packages import Package
from envbuild.model.urls import Url

ALL = ":all:"


@dataclass
class FileOptions:
    index: Url | None = None
    extra_indexes: list[Url] = field(default_factory=list)
    find_links: list[Url] = field(default_factory=list)
    no_index: bool = False
    pre: bool = False
    # The key is a package's name or ALL. True is --only-binary, and False is --no-binary.
    binary: dict[str, bool] = field(default_factory=dict)

    # The packages that the file lists. A project that is given by a path or URL may have no name until it is built.
    names: set[str] = field(default_factory=set, compare=False)
    unnamed: list[Package] = field(default_factory=list, compare=False)

    @property
    def has_places(self) -> bool:
        """Whether the file says where to look for packages."""
        return bool(self.index or self.extra_indexes or self.find_links or self.no_index)

    @property
    def replaces_default(self) -> bool:
        """Whether the file turns off the default index."""
        return bool(self.index or self.no_index)

    def set_binary(self, names: str, binary: bool) -> None:
        """Apply --only-binary or --no-binary. As in pip, `:all:` and `:none:` undo earlier options."""
        for part in names.split(","):
            name = part.strip()
            if name == ALL:
                self.binary = {ALL: binary}
            elif name == ":none:":
                self.binary = {package: value for package, value in self.binary.items() if value != binary}
            elif name:
                self.binary[package_name(name)] = binary

    def request(self) -> object:
        """Return the options that make a lock stale when they change. The addresses of indexes are not among them."""
        return [self.has_places, self.replaces_default, self.pre, self.binary, sorted(self.names)]
