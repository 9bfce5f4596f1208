"""`Operator.partial(...).expand(...)`: an operator that is built anew for each mapped instance."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from copy import copy
from typing import Any, ClassVar

from asyncflow.core.copying import isolate
from asyncflow.core.dialect import Dialect
from asyncflow.core.errors import ArgumentError
from asyncflow.core.wording import listing
from asyncflow.graph.arguments import unknown_argument
from asyncflow.graph.expansion import Expansion, KeywordsExpansion, ProductExpansion
from asyncflow.graph.options import Bounds, TaskOptions
from asyncflow.graph.placeholders import Placeholder
from asyncflow.graph.task import ARGUMENT_ALIASES, merged_defaults
from asyncflow.operators.base import BaseOperator, FieldsByDialect
from asyncflow.runtime.signatures import signature_of

_OF_THE_WHOLE_TASK = BaseOperator.argument_names() - {"params"}
_ALWAYS_GIVEN = [name for name in TaskOptions.__annotations__ if name.endswith("_callback")]
_ALWAYS_GIVEN += ["execution_timeout"]
_CHANGEABLE = frozenset(
    {*TaskOptions.__annotations__, "_own_params", "template_fields", "template_ext"}
)


class PartialOperator:
    def __init__(self, operator_class: type[BaseOperator], fixed: dict[str, Any]) -> None:
        self._class = operator_class
        self._fixed = fixed
        self._check_names(fixed)

    def expand(self, **kwargs: Any) -> MappedOperator:
        """An instance for each item of a list, dict or output, or for each combination."""
        self._check_names(kwargs)
        for name in kwargs.keys() & _OF_THE_WHOLE_TASK - self._own_names():
            raise ArgumentError(
                f"`{name}` is the same for all of a task's instances. Give it to partial()."
            )
        given = {*self._fixed, *kwargs, *merged_defaults(self._fixed)}
        if missing := [n for n in self._class.__init__.required_names if n not in given]:  # type: ignore[attr-defined]
            raise ArgumentError(f"{self._class.__name__} needs {listing(missing, len(missing))}.")
        return self._mapped(ProductExpansion(kwargs, self._fixed))

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> MappedOperator:
        """An instance for each dict of arguments. Unless `strict`, those may override `partial`."""
        return self._mapped(KeywordsExpansion(kwargs, self._fixed if strict else ()))

    def _own_names(self) -> set[str]:
        """The names in `Bounds` that this operator uses for arguments of its own."""
        inits = (vars(base).get("__init__") for base in self._class.__mro__)
        return {n for i in inits for n in getattr(i, "argument_names", ()) if n in Bounds._fields}

    def _check_names(self, given: Mapping[str, Any]) -> None:
        known = self._class.argument_names()
        for name in given.keys() - known - ARGUMENT_ALIASES.keys():
            raise unknown_argument(self._class.__name__, name, known)

    def _mapped(self, expansion: Expansion) -> MappedOperator:
        shared = (BaseOperator.argument_names() | ARGUMENT_ALIASES.keys()) - self._own_names()
        task = MappedOperator(
            mapped_class=self._class,
            fixed=self._fixed,
            defaults=merged_defaults(self._fixed),
            **{name: value for name, value in self._fixed.items() if name in shared},
        )
        task.expand_over(expansion)
        task._depend_on(task.templated_arguments())
        return task


class _OfMappedClass:
    """What the mapped class says, for this task's dialect and arguments."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, task: MappedOperator | None, owner: type | None = None) -> Any:
        kind = vars(task).get("_class", BaseOperator) if task else BaseOperator
        found = next(vars(each)[self._name] for each in kind.__mro__ if self._name in vars(each))
        return found.__get__(task) if isinstance(found, FieldsByDialect) else found


def _is_collection(value: object) -> bool:
    return type(value) in (list, dict)


class MappedOperator(BaseOperator):
    template_fields: Any = _OfMappedClass()
    template_ext: Any = _OfMappedClass()
    template_fields_renderers: ClassVar[Any] = _OfMappedClass()
    ui_color: Any = _OfMappedClass()
    ui_fgcolor: Any = _OfMappedClass()

    def __init__(
        self,
        *,
        mapped_class: type[BaseOperator],
        fixed: dict[str, Any],
        defaults: dict[str, Any],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._class = mapped_class
        self._fixed = {
            k: v for k, v in fixed.items() if k not in ("dag", "task_group", "default_args")
        }
        self._instance_defaults = defaults
        self.takes_signal = mapped_class.takes_signal
        self.show_return_value_in_logs = fixed.get("show_return_value_in_logs", True)
        self._as_given = self._options()

    def _implies_past(self, dialect: Dialect) -> bool:
        return dialect.mapped_operators_imply_past

    def _options(self) -> dict[str, Any]:
        own = vars(self)
        return {
            n: copy(own[n]) if _is_collection(own[n]) else own[n] for n in own.keys() & _CHANGEABLE
        }

    def _changes(self) -> dict[str, Any]:
        """What its file or a policy has set since, which no argument tells its operators."""
        return {
            name: value
            for name, value in self._options().items()
            for given in [self._as_given.get(name)]
            if (value != (given or type(value)()) if _is_collection(value) else value is not given)
        }

    @property
    def operator_class(self) -> type[BaseOperator]:
        return self._class

    @property
    def task_type(self) -> str:
        return self._class.__name__ if "_class" in vars(self) else "A mapped operator"

    @property
    def operator_name(self) -> str:
        return getattr(self._class, "custom_operator_name", self.task_type)

    def given_arguments(self) -> Mapping[str, Any]:
        return {**self._fixed, **dict.fromkeys(getattr(self._expansion, "arguments", ()), True)}

    def templated_arguments(self) -> list[Any]:
        return [self._fixed.get(name) for name in self._class.template_fields]

    def needs_rendering(self) -> bool:
        return True

    def loop_method(self) -> Callable[..., Any] | None:
        """Slots are taken before the operator is built, so this asks an uninitialised one."""
        sketch = object.__new__(self._class)
        try:
            if "python_callable" in self._fixed:
                sketch.python_callable = self._fixed["python_callable"]
            return sketch.loop_method()
        except AttributeError:  # It depends on a mapped argument. Any operator can run in a thread.
            return None

    def required_resources(self) -> Collection[str]:
        function = self._fixed.get("python_callable")
        return signature_of(function).resources.values() if function else ()

    def _keeps_own_default(self, option: str) -> bool:
        """Airflow 3 goes by the default of a parameter, unless the task was given another."""
        inits = (vars(base).get("__init__") for base in self._class.__mro__)
        is_named = any(option in getattr(init, "argument_names", ()) for init in inits)
        return is_named and self.dag_dialect.callbacks_are_lists and not getattr(self, option)

    def copy_for_try(self, context: Mapping[str, Any]) -> BaseOperator:
        assert self._expansion
        arguments, authored = self._expansion.task_arguments_in(context)
        for name, value in arguments.items():
            if isinstance(value, Placeholder):
                arguments[name] = value.resolve(context)
                authored.discard(name)
        operator = object.__new__(self._class)
        vars(operator).update(
            _stands_for=self,
            _defaults=isolate(self._instance_defaults),
            _verbatim={
                id(value): value for name, value in arguments.items() if name not in authored
            },
        )
        # Airflow gives it these in any case, and with whatever a policy has made of them.
        names = _ALWAYS_GIVEN if self.dag_dialect.is_airflow else ()
        options = {n: isolate(getattr(self, n)) for n in names if not self._keeps_own_default(n)}
        self._class.__init__(operator, **isolate(self._fixed) | options | arguments)
        changes = {name: value for name, value in self._changes().items() if name not in names}
        if "params" in arguments:
            changes.pop("_own_params", None)
        vars(operator).update(changes, _try_context=context)
        return operator
