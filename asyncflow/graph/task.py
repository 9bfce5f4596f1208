"""A task as a part of a graph: its id, options and edges. Operators add what it does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, ClassVar

from asyncflow.core import signatures
from asyncflow.core.copying import isolate
from asyncflow.core.dates import to_utc
from asyncflow.core.dialect import ASYNCFLOW, Dialect
from asyncflow.core.errors import ArgumentError, DefinitionError
from asyncflow.core.values import ATOMS, is_plain
from asyncflow.core.wording import closest, listing
from asyncflow.graph import arguments, scope
from asyncflow.graph.arguments import as_list
from asyncflow.graph.brackets import CanBracket
from asyncflow.graph.cache import Cache
from asyncflow.graph.edges import Linkable
from asyncflow.graph.ids import check_id
from asyncflow.graph.limit import Limit
from asyncflow.graph.options import Bounds, TaskOptions, converted
from asyncflow.graph.outputs import Outcomes, XComArg
from asyncflow.graph.params import ParamsDict
from asyncflow.graph.placeholders import placeholders_in

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG
    from asyncflow.graph.expansion import Expansion
    from asyncflow.graph.group import TaskGroup

_OPTIONS = frozenset(TaskOptions.__annotations__)
TASK_OPTIONS = _OPTIONS | {"pre_execute", "post_execute", "params"}

ARGUMENT_ALIASES: dict[str, str | None] = {}
"""Other spellings of task arguments. One that maps to `None` is accepted and has no effect."""

_PLACEMENT = ("task_id", "dag", "task_group", "params", "default_args")
_STRUCTURE = frozenset({"upstream_task_ids", "downstream_task_ids", "_defaults"})
_IDENTITY = ("task_id", "task_group", "_dag", "upstream_task_ids", "downstream_task_ids")
_NUMBERS = "total_timeout", "max_failures"
_Init = Callable[..., None]
_MOST_CALLBACKS = 20
_DATES = "start_date", "end_date"


def group_for(arguments: Mapping[str, Any]) -> TaskGroup | None:
    """The group that a task made with these arguments joins."""
    return arguments.get("task_group") or scope.current_group(arguments.get("dag"))


def merged_defaults(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The `default_args` for a task made with these arguments: the DAG's, the group's, its own."""
    group = group_for(arguments)
    merged = {**group.dag.default_args, **group.default_args} if group else {}
    merged |= arguments.get("default_args") or {}
    return merged and {ARGUMENT_ALIASES.get(name) or name: value for name, value in merged.items()}


def _inherited_bounds(defaults: Mapping[str, Any], dialect: Dialect) -> dict[str, Any]:
    """The `Bounds` in `default_args`. An Airflow file may mean an operator's own argument."""
    return {
        name: value
        for name in defaults.keys() & Bounds._fields
        for value in [defaults[name]]
        if any(isinstance(each, Limit | Cache) for each in as_list(value))
        or (value is not None and name in _NUMBERS and dialect.bounds_are_inherited)
    }


def _rename_former(task: Task, names: list[str], given: dict[str, Any]) -> None:
    """Rename the old spellings of the arguments that one `__init__` takes."""
    home = task._stands_for or group_for(given)
    for old, new in home.dag.dialect.former_arguments.items() if home else ():
        if new in names and old not in names:
            value = given.pop(old, None if new in given else task._defaults.get(old))
            if value is not None and value is not False:
                given[new] = value


def _with_default_args(init: _Init) -> _Init:
    """Make one class's `__init__` take the arguments that it names from `default_args`."""
    parameters = list(signatures.signature(init).parameters.values())[1:]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    names = [p.name for p in named]
    needed = set(required := [p.name for p in named if p.default is p.empty])

    @functools.wraps(init)
    def wrapper(self: Task, *args: Any, **kwargs: Any) -> None:
        if args:
            raise ArgumentError(f"{type(self).__name__} takes keyword arguments only.")
        if outermost := "_defaults" not in vars(self):
            vars(self)["_defaults"] = merged_defaults(kwargs)
        _rename_former(self, names, kwargs)
        if defaults := self._defaults:
            kwargs = {
                n: defaults[n] for n in names if n in defaults and n not in _PLACEMENT
            } | kwargs
        if not kwargs.keys() >= needed:
            missing = [name for name in required if name not in kwargs]
            raise self._missing_arguments(missing, kwargs)
        init(self, **kwargs)
        if outermost:
            self._finish_building()

    wrapper.required_names = required  # type: ignore[attr-defined]
    wrapper.argument_names = names  # type: ignore[attr-defined]
    return wrapper


def has_methods_of(task: object, value: Any) -> bool:
    """Whether it is one, or a short list with one, as callbacks may be."""
    if (kind := type(value)) is list and len(value) <= _MOST_CALLBACKS:
        return any(type(each) is MethodType and each.__self__ is task for each in value)
    return kind is MethodType and value.__self__ is task


def _rebound(value: Any, task: Task, twin: Task) -> Any:
    if type(value) is list:
        return [_rebound(each, task, twin) for each in value]
    return value.__func__.__get__(twin) if has_methods_of(task, value) else value


class _InNoDag(DefinitionError, RuntimeError):
    """Airflow 3 raises the latter."""


class Task(TaskOptions, CanBracket):
    template_fields: Sequence[str] = ()
    template_ext: Sequence[str] = ()
    template_fields_renderers: ClassVar[dict[str, str]] = {}
    ui_color = "#fff"
    ui_fgcolor = "#000"
    takes_signal = False
    signal_model: type | None = None
    marked_task: tuple[str, str, str, int] | None = None
    """What clearing it also clears: a DAG, a task and a date as templates, and a depth limit."""

    task_id: str
    task_group: TaskGroup | None = None
    _dag: DAG | None = None
    _defaults: dict[str, Any]
    _expansion: Expansion | None = None
    _bounds = Bounds()
    _takes_outcomes_of: frozenset[str] = frozenset()
    _verbatim: Mapping[int, Any] = {}
    """By id, arguments that came from XComs and so are never templates."""
    _stands_for: Task | None = None
    """The mapped task, if this is the operator of one of its instances."""
    _copy_of: Task | None = None
    """The DAG's task, if this is a try's copy of it. The two are equal, as in Airflow."""
    _own_params: Mapping[str, Any] = {}
    _params_are_of = 0
    _given_dates: Mapping[str, Any] = {}
    _try_context: Mapping[str, Any] | None = None
    _pre_execute_hook: Callable[..., Any] | None = None
    _post_execute_hook: Callable[..., Any] | None = None
    _checked_attributes = frozenset({"trigger_rule"})
    _is_definition = False
    """True for the task in the DAG, once built. False while it is built, and in a try's copy."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls.__init__, "argument_names"):
            cls.__init__ = _with_default_args(cls.__init__)  # type: ignore[method-assign]
        for name in ("template_fields", "template_ext"):
            if isinstance(value := getattr(cls, name), str):  # A one-item tuple lacks its comma.
                setattr(cls, name, (value,))

    def __init__(
        self,
        *,
        task_id: str,
        dag: DAG | None = None,
        task_group: TaskGroup | None = None,
        params: Mapping[str, Any] | None = None,
        default_args: Mapping[str, Any] | None = None,
        pre_execute: Callable[..., Any] | None = None,
        post_execute: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        self.task_id = check_id("task id", task_id)
        self.upstream_task_ids: set[str] = set()
        self.downstream_task_ids: set[str] = set()
        if default_args:
            arguments.warn_of_near_misses(default_args, TASK_OPTIONS)
            self._defaults = self._defaults | dict(default_args)
        if pre_execute or post_execute:
            self._pre_execute_hook, self._post_execute_hook = pre_execute, post_execute
        if params or self._defaults.get("params"):
            self._own_params = ParamsDict(self._defaults.get("params"))
            self._own_params.merge(params or {})
        inherited = {name: value for name, value in self._defaults.items() if name in _OPTIONS}
        if dag is None and hasattr(self._defaults.get("dag"), "task_dict"):
            dag = self._defaults["dag"]
        group = task_group or scope.current_group(dag)
        dialect = group.dag.dialect if group else (self._stands_for or self).dag_dialect
        if self._defaults and group:
            inherited |= _inherited_bounds(self._defaults, dialect)
        for given, value in (inherited | options).items():
            name = ARGUMENT_ALIASES.get(given, dialect.former_arguments.get(given, given))
            if name in _OPTIONS:
                mend = dialect.lenient_values.get(name)
                vars(self)[name] = converted(name, mend(value) if mend else value)
                if name in _DATES and not (group or self._stands_for):
                    vars(self)["_given_dates"] = {**self._given_dates, name: value}
            elif name in Bounds._fields:
                self._bounds = self._bounds._replace(**{given: converted(given, value)})
            elif name is not None:
                owner = f"{self.task_type} `{task_id}`"
                raise arguments.unknown_argument(owner, given, self.argument_names())
        if vars(self).get("wait_for_downstream") and self._implies_past(dialect):
            vars(self)["depends_on_past"] = True
        if self._stands_for:
            vars(self).update({name: vars(self._stands_for)[name] for name in _IDENTITY})
            for name in ("retries", *dialect.task_defaults):
                vars(self).setdefault(name, getattr(self._stands_for, name))
        elif group:
            vars(self)["task_group"] = group  # Overrides of `add_task` take no group argument.
            group.dag.add_task(self)
        elif dialect.is_airflow:
            vars(self).update({**dialect.task_defaults, **vars(self)})

    def take_on(self, dialect: Dialect) -> None:
        """As it joins a DAG: its defaults, and its zone for dates that have none."""
        state = vars(self)
        for name, value in dialect.task_defaults.items():
            state.setdefault(name, value)
        for name, given in self._given_dates.items():
            if state[name] == converted(name, given):  # Or else it has been assigned since.
                state[name] = to_utc(given, dialect.timezone)

    def _implies_past(self, dialect: Dialect) -> bool:
        return True

    @classmethod
    def argument_names(cls) -> set[str]:
        inits = (vars(base).get("__init__") for base in cls.__mro__)
        return {*TASK_OPTIONS, *Bounds._fields, *_PLACEMENT}.union(
            *(getattr(i, "argument_names", ()) for i in inits)
        )

    def _missing_arguments(self, missing: list[str], given: Mapping[str, Any]) -> ArgumentError:
        for name in given.keys() - self.argument_names():
            if closest(name, missing):
                return arguments.unknown_argument(self.task_type, name, missing)
        return ArgumentError(f"{self.task_type} needs {listing(missing, len(missing))}.")

    def _finish_building(self) -> None:
        if "upstream_task_ids" not in vars(self):
            raise DefinitionError(
                f"{self.task_type}.__init__ must call `super().__init__(**kwargs)`."
            )
        del self._defaults
        self._is_definition = True
        for field in self.template_fields:
            kind = type(value := getattr(self, field, None))
            if kind not in ATOMS and (kind not in (tuple, dict) or value):
                self._depend_on(value)

    def _depend_on(self, argument: Any) -> None:
        for placeholder in placeholders_in(argument):
            for producer in placeholder.upstreams(self):
                producer._add_edge(self)
            for output in placeholder.outputs() if isinstance(placeholder, XComArg) else ():
                if isinstance(output, Outcomes):
                    self._takes_outcomes_of |= {output.operator.task_id}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._checked_attributes:
            value = self._checked_attribute(name, value)
        object.__setattr__(self, name, value)
        if self._is_definition:
            if name in self.template_fields:
                self._depend_on(value)
            if self._dag:
                self._dag.invalidate_plan()

    def _checked_attribute(self, name: str, value: Any) -> Any:
        return converted(name, value)

    def expand_over(self, expansion: Expansion) -> None:
        """Make this a mapped task, with an instance for each of the expansion's items."""
        if self.mapped_group:
            raise DefinitionError(
                f"`{self.task_id}` is in a mapped group, so it cannot be mapped itself."
            )
        self._expansion = expansion
        if self.retry_exponential_backoff is True and not self.dag_dialect.backoff_is_flag:
            self.retry_exponential_backoff = 2.0  # What it means, and what Airflow shows.
        self._depend_on(expansion.arguments)

    @property
    def mapped_group(self) -> TaskGroup | None:
        return self.task_group.mapped_group if self.task_group else None

    @property
    def yields_items(self) -> bool:
        return False

    def templated_arguments(self) -> list[Any]:
        return [getattr(self, name, None) for name in self.template_fields]

    @property
    def is_mapped(self) -> bool:
        return self._expansion is not None

    def copy_for_try(self, context: Mapping[str, Any]) -> Task:
        """A copy that one try may change freely. Plain data is copied, and the rest is shared."""
        twin = object.__new__(type(self))
        state, data = vars(self).copy(), {}
        for name, value in state.items():
            if (kind := type(value)) in ATOMS or name in _STRUCTURE:
                continue
            if has_methods_of(self, value):
                state[name] = _rebound(value, self, twin)
            elif is_plain(kind):
                data[name] = value
        if data:
            state |= isolate(data)  # Together, so that those which share a part still do.
        state["_is_definition"], state["_try_context"] = False, context
        state["_copy_of"] = self._copy_of or self
        object.__setattr__(twin, "__dict__", state)
        return twin

    @property
    def dag(self) -> DAG:
        if self._dag is None:
            raise _InNoDag(f"The task `{self.task_id}` is in no DAG yet.")
        return self._dag

    @dag.setter
    def dag(self, dag: DAG) -> None:
        dag.add_task(self)

    def has_dag(self) -> bool:
        return self._dag is not None

    def get_dag(self) -> DAG | None:
        return self._dag

    @property
    def dag_id(self) -> str:
        return self._dag.dag_id if self._dag else f"adhoc_{self.owner}"

    @property
    def dag_dialect(self) -> Dialect:
        return self._dag.dialect if self._dag else self._lone_dialect()

    @staticmethod
    def _lone_dialect() -> Dialect:
        """That of a task in no DAG."""
        return ASYNCFLOW

    @property
    def node_id(self) -> str:
        return self.task_id

    @property
    def task_type(self) -> str:
        return type(self).__name__

    @property
    def operator_name(self) -> str:
        return getattr(self, "custom_operator_name", self.task_type)

    @property
    def label(self) -> str:
        """Its name for a picture of the graph, in which the group is drawn around it."""
        prefix = self.task_group.id_prefix if self.task_group else ""
        name = self.task_display_name or self.task_id
        return self.task_id.removeprefix(prefix) if name == self.task_id else name

    def declared_params(self) -> ParamsDict:
        """The DAG's params, overlaid with the task's own."""
        params = ParamsDict(self._dag.params if self._dag else None)
        params.merge(self._own_params)
        return params

    @property
    def params(self) -> MutableMapping[str, Any]:
        if self._try_context is not None and self.dag_dialect.task_params_follow_conf:
            return self._try_context["params"]  # type: ignore[no-any-return]
        if self._params_are_of != id(self):  # Copy them first, since the caller may change them.
            self._own_params, self._params_are_of = self.declared_params(), id(self)
        return self._own_params  # type: ignore[return-value]

    @params.setter
    def params(self, params: Mapping[str, Any] | None) -> None:
        self._own_params = ParamsDict(params)

    def add_inlets(self, inlets: Iterable[Any]) -> None:
        self.inlets = [*self.inlets, *inlets]

    def add_outlets(self, outlets: Iterable[Any]) -> None:
        self.outlets = [*self.outlets, *outlets]

    @property
    def output(self) -> XComArg:
        return XComArg(self)

    @property
    def roots(self) -> Sequence[Task]:
        return [self]

    @property
    def leaves(self) -> Sequence[Task]:
        return [self]

    def _widened(self) -> Linkable:
        return self if self.task_group is None or self.task_group.is_root else self.task_group

    def _add_edge(self, downstream: Task, label: str | None = None) -> None:
        dag = self._dag or downstream._dag
        if dag is None:
            raise DefinitionError(
                f"`{self.task_id}` and `{downstream.task_id}` are in no DAG, so they cannot be "
                "linked. Make them inside `with DAG(...)`, or give them `dag=`."
            )
        dag.add_edge(self, downstream, label)

    @property
    def upstream_list(self) -> list[Task]:
        return self.get_direct_relatives(upstream=True)

    @property
    def downstream_list(self) -> list[Task]:
        return self.get_direct_relatives()

    def get_direct_relative_ids(self, upstream: bool = False) -> set[str]:
        return self.upstream_task_ids if upstream else self.downstream_task_ids

    def get_direct_relatives(self, upstream: bool = False) -> list[Task]:
        return [self.dag.task_dict[name] for name in sorted(self.get_direct_relative_ids(upstream))]

    def get_flat_relative_ids(self, *, upstream: bool = False) -> set[str]:
        """The ids of all its descendants, or of all its ancestors."""
        return self._dag.reachable([self.task_id], upstream=upstream) if self._dag else set()

    def get_flat_relatives(self, upstream: bool = False) -> list[Task]:
        names = sorted(self.get_flat_relative_ids(upstream=upstream))
        return [self.dag.task_dict[name] for name in names]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Task):
            return NotImplemented
        return (self._copy_of or self) is (other._copy_of or other)

    def __hash__(self) -> int:
        return object.__hash__(self._copy_of or self)

    def __repr__(self) -> str:
        return f"<Task({self.task_type}): {vars(self).get('task_id')}>"
