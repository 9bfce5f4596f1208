"""What a try in a worker has changed in its operator, for its next poke and its callbacks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from asyncflow.core.copiers import tree_copier
from asyncflow.core.errors import UnserializableValue
from asyncflow.executors.wire import Wire, loads, loads_each
from asyncflow.graph.source import FileEnvironment


class Attributes(NamedTuple):
    each: dict[str, bytes]
    """Pickled one by one, so that a value which cannot cross loses no other."""
    together: bytes
    """The same once more, if some of them share a part."""
    deleted: list[str]

    @classmethod
    def of(cls, wire: Wire, changed: Mapping[str, Any], deleted: Iterable[str]) -> Attributes:
        each = wire.dumps_each(changed)
        kept = {name: changed[name] for name in each}
        for name in changed.keys() - each.keys():
            if type(whole := changed[name]) is dict:  # Its other entries need not be lost.
                each[name] = wire.dumps({key: whole[key] for key in wire.dumps_each(whole)})
        return cls(each, b"" if tree_copier(kept, {}) else wire.dumps(kept), [*deleted])

    def give_to(self, task: object, environment: FileEnvironment | None = None) -> None:
        values: dict[str, Any] = {}
        with suppress(UnserializableValue):
            values = loads(self.together, environment) if self.together else {}
        vars(task).update(loads_each(self.each, environment) | values)
        for name in self.deleted:
            vars(task).pop(name, None)
