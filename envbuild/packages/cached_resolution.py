"""Speeds up resolvelib, which otherwise examines every package again in every round."""

from typing import Any

from resolvelib.resolvers import Criterion, Resolution

from envbuild.packages.candidates import Candidate
from envbuild.packages.needs import Need


class CachedResolution(Resolution[Need, Candidate, str]):
    """Caches answers by criterion. resolvelib replaces a criterion when its needs change, so no answer goes stale.

    This overrides private methods. If resolvelib renames them, the search stays correct and only becomes slower.
    """

    def __init__(self, provider: Any, reporter: Any) -> None:
        super().__init__(provider, reporter)
        self._satisfied_by: dict[Criterion[Need, Candidate], Candidate] = {}
        self._preferences: dict[Criterion[Need, Candidate], Any] = {}

    def _is_current_pin_satisfying(self, name: str, criterion: Criterion[Need, Candidate]) -> bool:
        pin = self.state.mapping.get(name)
        if pin is None:
            return False
        if self._satisfied_by.get(criterion) is pin:
            return True
        is_satisfying = super()._is_current_pin_satisfying(name, criterion)
        if is_satisfying:
            self._satisfied_by[criterion] = pin
        return is_satisfying

    def _get_preference(self, name: str) -> Any:
        criterion = self.state.criteria[name]
        if criterion not in self._preferences:
            self._preferences[criterion] = super()._get_preference(name)
        return self._preferences[criterion]
