"""Finds modules that another of the same name would hide, by searching as an import does."""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from envbuild.foundation.descriptions import Contents, Distribution
from envbuild.foundation.file_tree import is_inside
from envbuild.foundation.probes.inventory import STRAYS, main_modules, modules_in
from envbuild.images.conflicts import Conflict
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.placement import Placement


@dataclass(frozen=True)
class Provider:
    """A file that `import` could load, or a folder that adds to a namespace package."""

    path: str
    # Its folder's place on the search path.
    position: int
    is_namespace: bool
    wheel: InstalledWheel | None = None

    @property
    def precedence(self) -> tuple[object, ...]:
        is_package = "/__init__." in self.path
        return (self.is_namespace, self.position, not is_package, self.path.endswith(".py"), self.wheel is None)

    def hides(self, other: "Provider") -> bool:
        is_same_package = other.path in (self.path, posixpath.dirname(self.path))
        return not self.is_namespace and not is_same_package


@dataclass(frozen=True)
class Shadowing:
    placement: Placement
    contents: Contents
    # As the finished image will have them.
    search_path: Sequence[str]
    workdir: str
    stdlib: str
    from_base: Collection[str]

    def find(self) -> Iterator[Conflict]:
        folders = list(dict.fromkeys(map(self._real, self.search_path)))
        providers = self._in_wheels(folders)
        for position, folder in enumerate(folders):
            for module, provider in self._in_base(folder, position, providers):
                providers[module].append(provider)

        for module, candidates in sorted(providers.items()):
            winner, *losers = sorted(candidates, key=lambda provider: provider.precedence)
            for loser in filter(winner.hides, losers):
                yield from self._judge(module, winner, loser)
        yield from self._in_workdir(providers)

    def _real(self, folder: str) -> str:
        return self.placement.tree.real(posixpath.join(self.workdir, folder))

    def _in_wheels(self, folders: list[str]) -> dict[str, list[Provider]]:
        providers: dict[str, list[Provider]] = {}
        for wheel in self.placement.wheels:
            site = self._real(wheel.site)
            position = folders.index(site) if site in folders else len(folders)
            for module, path in (wheel.modules | wheel.namespaces).items():
                if module not in STRAYS:
                    provider = Provider(self._real(path), position, module in wheel.namespaces, wheel)
                    providers.setdefault(module, []).append(provider)
        return providers

    def _in_base(self, folder: str, position: int, wanted: Collection[str]) -> Iterator[tuple[str, Provider]]:
        tree = self.placement.tree
        for name in tree.entries(folder):
            module = name.partition(".")[0]
            if module not in wanted:
                continue
            inside = [f"{name}/{child}" for child in tree.entries(tree.real(f"{folder}/{name}"))]
            if path := modules_in([name, *inside]).get(module):
                yield module, Provider(tree.real(f"{folder}/{path}"), position, False)
            elif inside and name == module:
                yield module, Provider(tree.real(f"{folder}/{name}"), position, True)

    def _judge(self, module: str, winner: Provider, loser: Provider) -> Iterator[Conflict]:
        if winner.wheel and winner.wheel.has_namespace_stub(winner.wheel.modules[module]):
            return
        if not winner.wheel and winner.path in self.contents.namespace_stubs:
            return
        if loser.wheel:
            hider = self._describe(winner)
            is_backport = posixpath.dirname(winner.path.removesuffix("/__init__.py")) == self._real(self.stdlib)
            is_main = module in main_modules(loser.wheel.name, loser.wheel.modules | loser.wheel.namespaces)
            message = f"{hider} has {winner.path}, which would hide the module {module} of {loser.wheel}."
            yield Conflict((hider, loser.wheel.name), message, is_main and not is_backport)
        elif winner.wheel and (owner := self._owner(module, loser)):
            message = f"{winner.wheel} has {winner.path}, which would hide the base's {owner} in {loser.path}."
            yield Conflict((winner.wheel.name, owner.name), message, owner.name in self.from_base)

    def _owner(self, module: str, provider: Provider) -> Distribution | None:
        """Unless a wheel replaces that package, and is meant to hide it."""
        listed = (self.contents.owners.get(path, ()) for path in self.placement.tree.files_under(provider.path))
        owners = [owner for some in listed for owner in some]
        owners += [one for one in self.contents.distributions if module in one.top_level]
        replaced = {wheel.name for wheel in self.placement.wheels}
        staying = (one for one in owners if one.name not in replaced and is_inside(provider.path, one.site))
        return next(staying, None)

    def _describe(self, provider: Provider) -> str:
        if provider.wheel:
            return str(provider.wheel)
        owners = self.contents.owners.get(provider.path)
        return f"The base's {owners[0]}" if owners else "The base"

    def _in_workdir(self, providers: dict[str, list[Provider]]) -> Iterator[Conflict]:
        """Only some ways of starting Python look there, so `pins` has the last word."""
        for module, found in self._in_base(self._real("."), 0, providers):
            for provider in providers[module]:
                if provider.wheel and found.hides(provider):
                    message = f"In the working folder, {found.path} would hide the module {module} of {provider.wheel}."
                    yield Conflict((self.workdir, provider.wheel.name), message)
