"""Finds modules that another module of the same name would hide. It searches in the same order as `import`."""

import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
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
    # The index of its folder in `sys.path`.
    position: int
    is_namespace: bool
    # This is None if the file or folder is the base's.
    wheel: InstalledWheel | None = None

    def import_order(self) -> tuple[object, ...]:
        """A sort key: of the providers of one module, `import` takes the smallest."""
        is_package = "/__init__." in self.path
        return (
            self.is_namespace,  # A namespace package is used only if there is nothing else.
            self.position,
            not is_package,  # In one folder, a package comes before a single file,
            self.path.endswith(".py"),  # and an extension module before a source file.
            self.wheel is None,  # At the same path, a wheel's file replaces the base's.
        )

    def hides(self, other: "Provider") -> bool:
        is_same_package = other.path in (self.path, posixpath.dirname(self.path))
        return not self.is_namespace and not is_same_package


@dataclass(frozen=True, kw_only=True)
class Shadowing:
    placement: Placement
    contents: Contents
    # `sys.path` and the working folder of the finished image.
    search_path: Sequence[str]
    workdir: str
    stdlib: str
    # The names of the base's packages that the lock relies on.
    from_base: Collection[str]

    def find(self) -> Iterator[Conflict]:
        folders = list(dict.fromkeys(self._real(folder) for folder in self.search_path))
        providers = self._providers_in_wheels(folders)
        for position, folder in enumerate(folders):
            for module, provider in self._providers_in_base(folder, position, providers.keys()):
                providers[module].append(provider)

        for module, candidates in sorted(providers.items()):
            winner, *losers = sorted(candidates, key=Provider.import_order)
            for loser in losers:
                if winner.hides(loser):
                    yield from self._conflicts_between(module, winner, loser)
        yield from self._conflicts_in_workdir(providers)

    def _real(self, path: str) -> str:
        """Follow the base's links. A relative path starts in the working folder."""
        return self.placement.tree.real(posixpath.join(self.workdir, path))

    def _providers_in_wheels(self, folders: list[str]) -> dict[str, list[Provider]]:
        providers: dict[str, list[Provider]] = {}
        for wheel in self.placement.wheels:
            site = self._real(wheel.site)
            # Python lists a site folder only if it exists, and the wheels may be the first to create it.
            position = folders.index(site) if site in folders else len(folders)
            for module, path in (wheel.modules | wheel.namespaces).items():
                if module in STRAYS:
                    continue
                provider = Provider(self._real(path), position, is_namespace=module in wheel.namespaces, wheel=wheel)
                providers.setdefault(module, []).append(provider)
        return providers

    def _providers_in_base(
        self, folder: str, position: int, modules: Collection[str]
    ) -> Iterator[tuple[str, Provider]]:
        """Yield what one folder of the base has for any of these modules."""
        tree = self.placement.tree
        for name in tree.entries(folder):
            module = name.partition(".")[0]
            if module not in modules:
                continue
            real_path = tree.real(f"{folder}/{name}")
            children = [f"{name}/{child}" for child in tree.entries(real_path)]
            if module_file := modules_in([name, *children]).get(module):
                yield module, Provider(tree.real(f"{folder}/{module_file}"), position, is_namespace=False)
            elif children and name == module:
                yield module, Provider(real_path, position, is_namespace=True)

    def _conflicts_between(self, module: str, winner: Provider, loser: Provider) -> Iterator[Conflict]:
        if self._is_namespace_stub(module, winner):
            return
        if loser.wheel:
            origin = self._describe_origin(winner)
            is_main = module in main_modules(loser.wheel.name, loser.wheel.modules | loser.wheel.namespaces)
            # A backport, such as the wheel of argparse, expects the standard library to hide it.
            is_fatal = is_main and not self._is_in_stdlib(winner)
            message = f"{origin} has {winner.path}, which would hide the module {module} of {loser.wheel}."
            yield Conflict((origin, loser.wheel.name), message, is_fatal)
        elif winner.wheel:
            owner = self._remaining_owner(module, loser)
            if owner:
                message = f"{winner.wheel} has {winner.path}, which would hide the base's {owner} in {loser.path}."
                yield Conflict((winner.wheel.name, owner.name), message, is_fatal=owner.name in self.from_base)

    def _is_namespace_stub(self, module: str, provider: Provider) -> bool:
        """Such an __init__.py hides nothing, because it adds the other folders of the same name to its package."""
        if provider.wheel:
            return provider.wheel.has_namespace_stub(provider.wheel.modules[module])
        return provider.path in self.contents.namespace_stubs

    def _is_in_stdlib(self, provider: Provider) -> bool:
        module_path = provider.path.removesuffix("/__init__.py")
        return posixpath.dirname(module_path) == self._real(self.stdlib)

    def _remaining_owner(self, module: str, provider: Provider) -> Distribution | None:
        """Find the base's package that the provider belongs to. A package that a wheel replaces does not count."""
        owners: list[Distribution] = []
        for path in self.placement.tree.files_under(provider.path):
            owners += self.contents.owners.get(path, ())
        # A package with no RECORD may still name the module in its top_level.txt.
        owners += [package for package in self.contents.distributions if module in package.top_level]

        replaced = {wheel.name for wheel in self.placement.wheels}
        for owner in owners:
            if owner.name not in replaced and is_inside(provider.path, owner.site):
                return owner
        return None

    def _describe_origin(self, provider: Provider) -> str:
        if provider.wheel:
            return str(provider.wheel)
        owners = self.contents.owners.get(provider.path)
        return f"The base's {owners[0]}" if owners else "The base"

    def _conflicts_in_workdir(self, providers: Mapping[str, list[Provider]]) -> Iterator[Conflict]:
        """These are only warnings, because not every way of starting Python looks there. The `pins` check decides."""
        for module, local in self._providers_in_base(self._real("."), 0, providers.keys()):
            for provider in providers[module]:
                if provider.wheel and local.hides(provider):
                    message = f"In the working folder, {local.path} would hide the module {module} of {provider.wheel}."
                    yield Conflict((self.workdir, provider.wheel.name), message)
