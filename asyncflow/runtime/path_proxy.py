"""A base for paths that wrap a `UPath`. Airflow 2 projects pin a release that has none."""

from collections.abc import Sequence
from types import GeneratorType
from typing import Any

from upath import UPath


class PathProxy:
    __wrapped__: Any

    def _from_upath(self, upath: Any, /) -> Any:
        raise NotImplementedError

    def _wrapped(self, value: Any) -> Any:
        if isinstance(value, UPath):
            return self._from_upath(value)
        return map(self._wrapped, value) if isinstance(value, GeneratorType) else value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not callable(member := getattr(self.__wrapped__, name)):
            return self._wrapped(member)

        def method(*args: Any, **kwargs: Any) -> Any:
            keywords = {key: _bare(value) for key, value in kwargs.items()}
            return self._wrapped(member(*map(_bare, args), **keywords))

        return method

    @property
    def parents(self) -> Sequence[Any]:
        return tuple(map(self._wrapped, self.__wrapped__.parents))

    def __truediv__(self, other: Any) -> Any:
        return self._wrapped(self.__wrapped__ / _bare(other))

    def __lt__(self, other: Any) -> Any:
        return self.__wrapped__ < _bare(other)


def _bare(value: Any) -> Any:
    return value.__wrapped__ if isinstance(value, PathProxy) else value
