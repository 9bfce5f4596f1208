"""The secrets that this process knows, and for how long it knows each.

All are masked in every log, as one that a file or a run has read may reach another's tasks.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable

from msgspec import Struct

from asyncflow.runtime.secrets.index import Index
from asyncflow.runtime.secrets.spellings import spellings_of

_VERSIONS = 8  # Of a token that is renewed again and again, only the latest are kept.


class SecretGroup(Struct, frozen=True):
    """Secrets from one source. They pass between an engine and a worker in this form."""

    source: str | None
    """The Variable or Connection, or "" for any other. `None` if they belong to the run."""
    texts: frozenset[str]


class Scope:
    """The secrets that a run's tasks have named. They are forgotten when it is."""

    def __init__(self) -> None:
        self.texts: set[str] = set()
        weakref.finalize(self, registry.forget, self.texts).atexit = False


class Registry:
    def __init__(self) -> None:
        self.index = Index()
        self.on_added: Callable[[SecretGroup], None] | None = None
        """Set in a worker. The engine does the masking, so it must be told of a secret at once."""
        self.holders: dict[str, int] = {}
        """For each secret, how many runs and sources have it."""
        self.of_stores: set[str] = set()
        """The passwords of the stores that have been opened."""
        self._by_source: dict[str, dict[frozenset[str], None]] = {}
        self._lasting: frozenset[SecretGroup] | None = frozenset()
        self._forgotten: deque[set[str]] = deque()
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.Lock()

    def add(self, group: SecretGroup, scope: Scope | None, *, notify: bool = True) -> None:
        source, texts = group.source, group.texts
        if source is None and scope:
            with self._lock:
                self._hold(fresh := texts - scope.texts, 1)
                scope.texts |= fresh
        elif texts not in self._by_source.get(source or "", ()):
            with self._lock:
                self._keep(source or "", fresh := texts)
        else:
            return
        if fresh and notify and self.on_added:
            self.on_added(group)
        self.forget(set())

    def _keep(self, source: str, texts: frozenset[str]) -> None:
        versions = self._by_source.setdefault(source, {})
        if texts not in versions:
            self._hold(texts, 1)
            versions[texts], self._lasting = None, None
        if source and len(versions) > _VERSIONS:
            del versions[oldest := next(iter(versions))]
            self._hold(oldest, -1)

    def forget(self, texts: set[str]) -> None:
        """The garbage collector may call this at any point, so it never waits for the lock."""
        self._forgotten.extend([texts] if texts else ())
        if self._forgotten and self._lock.acquire(blocking=False):
            try:
                while self._forgotten:
                    self._hold(self._forgotten.popleft(), -1)
            finally:
                self._lock.release()

    def _hold(self, texts: Iterable[str], change: int) -> None:
        for text in texts:
            before = self.holders.pop(text, 0)
            if after := before + change:
                self.holders[text] = after
            for spelling in () if before and after else spellings_of(text):
                self.index.count(spelling, change)

    def lasting(self) -> frozenset[SecretGroup]:
        """The secrets that belong to no run. It returns the same object until they change."""
        with self._lock:
            if self._lasting is None:
                self._lasting = frozenset(
                    SecretGroup(source, texts)
                    for source, versions in self._by_source.items()
                    for texts in versions
                )
            return self._lasting


registry = Registry()
os.register_at_fork(after_in_child=registry.renew_lock)
