"""A DAG's parameters: their defaults, and the schemas that a run's `conf` must meet."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from enum import Enum
from typing import TYPE_CHECKING, Any, Final

from asyncflow.core.copying import isolate
from asyncflow.core.errors import ParamValidationError
from asyncflow.graph.placeholders import Placeholder
from asyncflow.graph.source import caller

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG


class ArgNotSet(Enum):
    """Tells "not given" from `None`."""

    NOTSET = "NOTSET"

    def __repr__(self) -> str:
        return self.name


NOTSET: Final = ArgNotSet.NOTSET
Check = Callable[[object], bool]


class Param:
    """A default and a JSON Schema: `Param(2, type="integer", minimum=1)`."""

    def __init__(
        self, default: Any = NOTSET, description: str | None = None, **schema: Any
    ) -> None:
        self.value = default
        self.description = description
        self.schema: dict[str, Any] = schema.get("schema", schema)
        self._location = caller()

    @property
    def has_value(self) -> bool:
        return self.value is not NOTSET and self.value is not None

    def resolve(
        self, value: Any = NOTSET, name: str = "", formats: Mapping[str, Check] = {}
    ) -> Any:
        """`value`, or else the default, checked against the schema and any extra `formats`."""
        value = self.value if value is NOTSET else value
        if problem := self._problem(value, formats):
            subject = f"The param `{name}`" if name else "The param"
            raise ParamValidationError(f"{subject} {problem}", self._location)
        return value

    def dump(self) -> dict[str, Any]:
        value = None if self.value is NOTSET else self.value
        return {"value": value, "description": self.description, "schema": self.schema}

    def _problem(self, value: Any, formats: Mapping[str, Check]) -> str | None:
        if value is NOTSET:
            return "has no default, so the run's conf must give it."
        if not self.schema:
            return None
        import jsonschema

        checker = jsonschema.FormatChecker()
        for name, fits in formats.items():
            checker.checks(name, ValueError)(fits)
        try:
            jsonschema.validate(value, self.schema, format_checker=checker)
        except jsonschema.ValidationError as error:
            return f"is not valid: {error.message}."
        except jsonschema.SchemaError as error:
            return f"has a schema that is not valid: {error.message}."
        return None

    def __repr__(self) -> str:
        return f"Param({self.value!r})"


class ParamsDict(MutableMapping[str, Any]):
    """Holds `Param`s, and gives their defaults."""

    def __init__(self, params: Mapping[str, Any] | None = None) -> None:
        self._params: dict[str, Param] = {}
        self.merge(params or {})

    def merge(self, params: Mapping[str, Any]) -> None:
        for name, value in (params._params if isinstance(params, ParamsDict) else params).items():
            self[name] = value

    def dump(self) -> dict[str, Any]:
        return dict(self)

    def get_param(self, key: str) -> Param:
        return self._params[key]

    def resolve(self, conf: Mapping[str, Any], dag: DAG) -> dict[str, Any]:
        """The values for a run of `dag` with this `conf`, which may also add keys."""
        declared = {
            name: param.resolve(conf.get(name, NOTSET), name, dag.dialect.param_formats)
            for name, param in self._params.items()
        }
        return isolate({**declared, **conf})

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(value, Param):
            # A plain value is a new default under the old schema.
            old = self._params.get(key)
            value = Param(value, old.description, schema=old.schema) if old else Param(value)
        self._params[key] = value

    def __getitem__(self, key: str) -> Any:
        value = self._params[key].value
        return None if value is NOTSET else value

    def __delitem__(self, key: str) -> None:
        del self._params[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)

    def __repr__(self) -> str:
        return repr(dict(self))


class DagParam(Placeholder):
    """Stands for a param's value. The arguments of a `@dag` function are these."""

    def __init__(self, name: str, formatted: set[str]) -> None:
        self.name = name
        self._formatted = formatted

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return context["params"][self.name]

    def __str__(self) -> str:
        self._formatted.add(template := f"{{{{ params[{self.name!r}] }}}}")
        return template
