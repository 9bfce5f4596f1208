"""The base of all operators."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from asyncflow.graph.outputs import RETURN_KEY, XComArg
from asyncflow.graph.placeholders import placeholders_in
from asyncflow.graph.source import is_built_in, is_overridden, reads_as_it_loads
from asyncflow.graph.task import Task
from asyncflow.runtime.backend import Backend, current_try
from asyncflow.runtime.calls import block_on, is_async
from asyncflow.runtime.context import Context
from asyncflow.runtime.log import LoggingMixin
from asyncflow.runtime.rendering import Renderer, file_text, is_constant
from asyncflow.runtime.waiting import TRIGGER_FAILED, BaseTrigger, StartTriggerArgs, TaskDeferred

if TYPE_CHECKING:
    from asyncflow.operators.mapped import PartialOperator

_FUNCTIONS = "python_callable", "output_processor", "execution_date_fn", "execute"
"""The attributes in which a built-in operator may hold a user's function."""
_TEMPLATE_HOOKS = (
    "resolve_template_files",
    "prepare_template",
    "render_template_fields",
    "_do_render_template_fields",
    "render_template",
)


def is_nearer(operator: BaseOperator, method: str, than: str) -> bool:
    """Whether `method` is defined at or below the last class to override the method `than`."""
    for names in map(vars, type(operator).__mro__):
        if method in names or than in names:
            return method in names
    return False


def _needs_rendering(value: Any, task: Task) -> bool:
    items = tuple(value) if type(value) is list else value
    return not (isinstance(value, timedelta) or is_constant(items, task))


class FieldsByDialect:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def __set_name__(self, owner: type, name: str) -> None:
        self._operator = owner.__name__

    def __get__(self, task: BaseOperator | None, owner: type | None = None) -> Sequence[str]:
        if task is None or not (others := task.dag_dialect.other_fields.get(self._operator)):
            return self._names
        given = task.given_arguments()
        names = [
            others.get(name) or name
            for name in self._names
            if others.get(name, name) or _needs_rendering(given.get(name), task)
        ]
        return names if isinstance(self._names, list) else tuple(names)


def by_dialect(names: Sequence[str]) -> Any:
    """`template_fields` as the task's Airflow has them, and any other that needs rendering."""
    return FieldsByDialect(names)


class BaseOperator(Task, LoggingMixin):
    """Subclass it and write `execute`: as `def` to run in a thread, or `async def` on the loop.

    Each try runs on its own copy of the operator, with the `template_fields` rendered.
    """

    show_return_value_in_logs = True
    start_from_trigger = False
    start_trigger_args: StartTriggerArgs | None = None
    operator_extra_links: Collection[Any] = ()
    shallow_copy_attrs: Collection[str] = ()
    uses_subprocess: ClassVar[bool] = False
    """Each try takes one of the engine's subprocess slots."""
    stays_in_engine: ClassVar[bool] = False
    """It only talks to the engine, so needs no worker. Overriding `execute` or `poke` resets it."""
    stateless: ClassVar[bool] = False
    """Running never changes `self`, so a try needs no copy. It is not inherited."""
    has_own_rendering: ClassVar[bool] = False
    has_template_hooks: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.stateless = vars(cls).get("stateless", False)
        cls.has_own_rendering = is_overridden(cls, "render_template")
        cls.has_template_hooks = any(is_overridden(cls, name) for name in _TEMPLATE_HOOKS)
        if vars(cls).keys() & {"execute", "aexecute", "poke"}:
            cls.stays_in_engine = vars(cls).get("stays_in_engine", False)

    def execute(self, context: Context) -> Any:
        """Do the work. What it returns becomes the task's result."""
        if self.start_from_trigger and (start := self.start_trigger_args):
            from pkgutil import resolve_name

            trigger = resolve_name(start.trigger_cls)(**start.trigger_kwargs or {})
            self.defer(
                trigger=trigger,
                method_name=start.next_method,
                kwargs=start.next_kwargs,
                timeout=start.timeout,
            )
        raise NotImplementedError(f"{self.task_type} must define `execute(self, context)`.")

    def pre_execute(self, context: Context) -> Any:
        """Called before `execute`, with the templates rendered."""

    def post_execute(self, context: Context, result: Any = None) -> Any:
        """Called after `execute` has returned."""

    def on_kill(self) -> Any:
        """Called when a try times out or is cancelled, to stop the work that it started."""

    def defer(
        self,
        *,
        trigger: BaseTrigger,
        method_name: str,
        kwargs: Mapping[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> NoReturn:
        """Free the try's slots until the trigger fires. Then a fresh copy's method is called."""
        raise TaskDeferred(trigger=trigger, method_name=method_name, kwargs=kwargs, timeout=timeout)

    def owns_try(self) -> bool:
        """False if another task's code is calling this operator, which then must not pause."""
        backend = current_try.get()
        return backend is not None and backend.task is self

    def resume_execution(
        self, next_method: str, next_kwargs: Mapping[str, Any], context: Context
    ) -> Any:
        if next_method == TRIGGER_FAILED:
            raise next_kwargs["error"]
        return getattr(self, next_method)(context, **next_kwargs)

    def stand_in(self, context: Context, result: Any) -> Any:
        """In a test, do what would follow from `result` without doing the work."""
        return result

    @classmethod
    def partial(cls, **kwargs: Any) -> PartialOperator:
        """The arguments that are the same for every instance. `expand` gives the others."""
        from asyncflow.operators.mapped import PartialOperator

        return PartialOperator(cls, kwargs)

    @classmethod
    def is_repeatable(cls) -> bool:
        """Whether `on_interrupt` is "rerun" unless it is given."""
        return False

    @property
    def operator_class(self) -> type[BaseOperator]:
        return type(self)

    def runs_users_code(self) -> bool:
        """Whether it runs a user's code, other than templates and callbacks."""
        is_ours = is_built_in(self.operator_class)
        given = self.given_arguments()
        if not is_ours or any(given.get(name) for name in _FUNCTIONS):
            return True
        expansion = self.mapped_group.expansion if self.mapped_group else self._expansion
        fields = [*map(given.get, self.operator_class.template_fields)]
        values = [fields, expansion and expansion.arguments]
        return any(map(callable, fields)) or any(
            isinstance(each, XComArg) and each.calls_function for each in placeholders_in(values)
        )

    def given_arguments(self) -> Mapping[str, Any]:
        return vars(self)

    def loop_method(self) -> Callable[..., Any] | None:
        """The method to await on the loop, or `None` if `execute` needs a thread."""
        return type(self).execute if is_async(self.execute) else None

    def shared_method(self, has_templates: bool) -> Callable[[Backend], Any] | None:
        """A function that runs a try without copying or rendering the operator, if possible."""
        method = self.loop_method() if self.stateless and not has_templates else None
        return method and (lambda backend: method(self, context=backend.context))

    def named_arguments(self, context: Context) -> Mapping[str, Any]:
        """The arguments that a `Limit`'s key function may ask for, in their order."""
        return {name: getattr(self, name) for name in self.template_fields} | vars(self)

    def required_resources(self) -> Collection[str]:
        """The names of the engine's resources without which a run is refused."""
        return ()

    def depends_on_its_load(self) -> bool:
        """Whether a new load of its file might give it other arguments, or other macros."""
        if reads_as_it_loads(self.dag):
            return True
        fields = [*map(self.given_arguments().get, self.operator_class.template_fields)]
        files = tuple(self.operator_class.template_ext)
        has_file = any(isinstance(each, str) and each.endswith(files) for each in fields)
        has_macros = self.dag.user_defined_macros or self.dag.user_defined_filters
        return self.needs_rendering() and bool(has_macros or has_file or "macros" in repr(fields))

    def needs_rendering(self) -> bool:
        return not all(map(self.is_field_constant, self.template_fields))

    def is_field_constant(self, name: str) -> bool:
        return hasattr(self, name) and is_constant(getattr(self, name), self)

    def render_for_try(self, context: Mapping[str, Any]) -> None:
        if self.has_template_hooks:  # They expect the text of a file, and not its name.
            self.resolve_template_files()
        self.render_template_fields(context)

    def resolve_template_files(self) -> None:
        """Put the text of each template file in the field that names it."""
        for name in self.template_fields if self.template_ext else ():
            value = getattr(self, name, None)
            if isinstance(value, str | list) and id(value) not in self._verbatim:
                setattr(self, name, file_text(value, self))
        self.prepare_template()

    def prepare_template(self) -> None:
        """Called after template files have been read, and before the templates are rendered."""

    def render_template_fields(self, context: Mapping[str, Any], jinja_env: Any = None) -> None:
        self.render_fields(self.template_fields, context, jinja_env)

    def render_fields(
        self, names: Iterable[str], context: Mapping[str, Any], jinja_env: Any
    ) -> None:
        self._do_render_template_fields(self, names, context, jinja_env, set())

    def get_template_env(self, dag: object = None) -> Any:
        return self.dag.get_template_env()

    def _do_render_template_fields(
        self,
        parent: Any,
        template_fields: Iterable[str],
        context: Mapping[str, Any],
        jinja_env: object = None,
        seen_oids: object = None,
    ) -> None:
        """Providers extend this, and call it for objects within their fields."""
        Renderer(self, context, jinja_env=jinja_env).render_fields(parent, template_fields)

    def _render_nested_template_fields(self, *args: Any) -> None:
        """Providers extend this, for objects that have no `template_fields` of their own."""

    def render_template(
        self,
        content: Any,
        context: Mapping[str, Any],
        jinja_env: object = None,
        seen_oids: object = None,
    ) -> Any:
        """`content`, with each template in it rendered from the context."""
        return Renderer(self, context, jinja_env=jinja_env).render(content)

    @staticmethod
    def xcom_push(context: Context, key: str, value: Any) -> None:
        """As `ti.xcom_push`."""
        context["ti"].xcom_push(key=key, value=value)

    @staticmethod
    def xcom_pull(
        context: Context,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str = RETURN_KEY,
        include_prior_dates: bool = False,
    ) -> Any:
        """As `ti.xcom_pull`."""
        return context["ti"].xcom_pull(task_ids, dag_id, key, include_prior_dates)


class BaseAsyncOperator(BaseOperator):
    """An operator that runs `aexecute` on the loop, yet can be extended like a blocking one.

    A subclass that overrides `execute` gets a thread, and may call `super().execute(context)`.
    """

    @property
    def is_async(self) -> bool:
        return True

    async def aexecute(self, context: Context) -> Any:
        raise NotImplementedError(f"{self.task_type} must define `aexecute(self, context)`.")

    def execute(self, context: Context) -> Any:
        return block_on(self.aexecute(context))

    def loop_method(self) -> Callable[..., Any] | None:
        if is_nearer(self, "aexecute", than="execute") and self.is_async:
            return type(self).aexecute
        return super().loop_method()


class EmptyOperator(BaseAsyncOperator):
    """Does nothing. It gives edges a place to meet."""

    ui_color = "#e8f7e4"
    stays_in_engine = True
    stateless = True

    @classmethod
    def is_repeatable(cls) -> bool:
        return cls is EmptyOperator

    async def aexecute(self, context: Context) -> None:
        pass
