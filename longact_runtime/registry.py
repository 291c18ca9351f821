"""Things chosen by name, such as heads and backbones. Installed packages can add their own."""

from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points

from stores.errors import SettingsError


class Registry[T]:
    """`built_in` maps names to "module:attribute", so that only the chosen one is imported."""

    def __init__(self, what: str, built_in: Mapping[str, str]) -> None:
        self._what = what
        self._group = f"longact.{what}s"
        self._built_in = {n: EntryPoint(n, target, self._group) for n, target in built_in.items()}
        self._added: dict[str, T] = {}

    def add(self, name: str, value: T) -> None:
        """Register `value` under `name`, in this process only."""
        self._added[name] = value

    def names(self) -> list[str]:
        installed = entry_points(group=self._group).names
        return list(dict.fromkeys([*self._built_in, *installed, *self._added]))

    def __getitem__(self, name: str) -> T:
        if name in self._added:
            return self._added[name]
        if name in self._built_in:
            return self._built_in[name].load()
        for entry in entry_points(group=self._group, name=name):
            return entry.load()
        choices = ", ".join(self.names())
        raise SettingsError(f"no {self._what} is named '{name}'; choose from: {choices}")
