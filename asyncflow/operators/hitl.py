"""Human in the loop: tasks that put a question to a person, and wait for the answer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn
from urllib.parse import quote, urlencode

from asyncflow.core.errors import ArgumentError, AsyncflowError
from asyncflow.core.states import FOR_AN_ANSWER
from asyncflow.core.values import to_json_data
from asyncflow.core.wording import listing
from asyncflow.graph.arguments import as_list, convert, optional, seconds
from asyncflow.graph.params import NOTSET, Param, ParamsDict
from asyncflow.graph.task import merged_defaults
from asyncflow.operators.base import BaseAsyncOperator
from asyncflow.operators.branch import BranchMixIn, SkipMixin
from asyncflow.operators.mapped import PartialOperator
from asyncflow.runtime.backend import Backend, current_try
from asyncflow.runtime.calls import call
from asyncflow.runtime.context import Context
from asyncflow.runtime.questions import QUESTION_KEY, Question, answers_try
from asyncflow.runtime.secrets import mask, mask_secret
from asyncflow.runtime.task_instance import TaskInstance
from asyncflow.runtime.waiting import PokeAgain


class HITLTriggerEventError(AsyncflowError):
    """The wait for an answer has ended without one."""


class HITLTimeoutError(HITLTriggerEventError):
    """Nobody answered in time, and the question has no defaults."""


class HITLRejectException(AsyncflowError):
    """An approval with `fail_on_reject` was rejected."""


class HITLOperator(BaseAsyncOperator):
    """Waits, holding no slot, until `run.answer` chooses from `options` and fills in `params`."""

    template_fields: Sequence[str] = ("subject", "body")
    takes_signal = True

    def __init__(
        self,
        *,
        subject: str,
        options: Iterable[str],
        body: str | None = None,
        defaults: str | Sequence[str] | None = None,
        multiple: bool = False,
        params: Mapping[str, Any] | None = None,
        notifiers: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
        assigned_users: Mapping[str, str] | Sequence[Mapping[str, str]] | None = None,
        response_timeout: timedelta | float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.subject = subject
        self.body = body
        self.options = [options] if isinstance(options, str) else list(options)
        self.defaults = None if defaults is None else as_list(defaults)
        self.multiple = multiple
        self.notifiers = as_list(notifiers)
        self.assigned_users = (
            [assigned_users] if isinstance(assigned_users, Mapping) else as_list(assigned_users)
        ) or None
        self._form = ParamsDict(params)
        if response_timeout is None:  # Its older spelling.
            response_timeout, self.execution_timeout = self.execution_timeout, None
        self.response_timeout = response_timeout
        self._timeout = convert("response_timeout", response_timeout, optional(seconds))
        if not self.options:
            raise ArgumentError("`options` needs at least one option.")
        if unknown := [each for each in self.defaults or () if each not in self.options]:
            raise ArgumentError(f"`defaults` has {listing(unknown)}, which `options` lacks.")
        if len(self.defaults or ()) > 1 and not multiple:
            raise ArgumentError("Several `defaults` need multiple=True.")
        if "_options" in self._form:
            raise ArgumentError("A param cannot be called `_options`.")

    @classmethod
    def is_repeatable(cls) -> bool:
        return cls.__module__ == __name__

    @classmethod
    def partial(cls, **kwargs: Any) -> PartialOperator:
        # The mapped task would keep an `execution_timeout`, and fail before the defaults count.
        inherited = merged_defaults(kwargs) | kwargs
        if inherited.get("execution_timeout") and inherited.get("response_timeout") is None:
            kwargs.update(response_timeout=inherited["execution_timeout"], execution_timeout=None)
        return super().partial(**kwargs)

    def declared_params(self) -> ParamsDict:
        """Templates see the form's defaults. Its schemas are for the answer, not the run's conf."""
        params = super().declared_params()
        params.merge({name: Param(value) for name, value in self._form.items()})
        return params

    async def aexecute(self, context: Context) -> Any:
        backend = current_try.get()
        if backend is None or not self.owns_try():
            raise AsyncflowError("A question is put by a task of its own.")
        if not backend.pauses:
            backend.xcom_push(QUESTION_KEY, asdict(self._question(backend)))
            self.log.info("Asking: %s", self.subject)
            for notifier in self.notifiers:
                await call(notifier, context)
        left = self._timeout - backend.waited(False) if self._timeout else math.inf
        for signal in await backend.receive_signal(is_last_call=left <= 0):
            if answers_try(signal, backend.number):
                mask_secret({"form": signal["params_input"]})
                # Whoever checked the answer may have lacked the DAG, and its dialect's formats.
                self._form.resolve(signal["params_input"], backend.run.dag)
                return await call(self.execute_complete, context, signal)
        if left > 0:
            raise PokeAgain(left + 1e-6, afresh=False, reason=FOR_AN_ANSWER, is_portable=True)
        if not self.defaults:
            raise HITLTimeoutError(f"Nobody answered within {self._timeout:g} s.")
        self.log.info("Nobody answered in time, so the defaults count.")
        event = {
            "chosen_options": self.defaults,
            "params_input": dict(self._form),
            "responded_at": datetime.fromtimestamp(backend.clock.now(), UTC),
            "responded_by_user": None,
            "timedout": True,
        }
        return await call(self.execute_complete, context, event)

    def _question(self, backend: Backend) -> Question:
        def field(param: Param) -> Any:
            default = {} if param.value is NOTSET else {"value": param.value}
            return to_json_data(
                default | {"description": param.description, "schema": param.schema}
            )

        return Question(
            self.task_id,
            backend.map_index,
            backend.number,
            mask(str(self.subject), backend.run.secrets),
            None if self.body is None else mask(str(self.body), backend.run.secrets),
            self.options,
            self.defaults,
            self.multiple,
            {name: field(self._form.get_param(name)) for name in self._form},
            [dict(user) for user in self.assigned_users or ()],
        )

    def execute_complete(self, context: Context, event: Mapping[str, Any]) -> Any:
        """Called with the answer. What it returns is the task's result."""
        names = ("chosen_options", "params_input", "responded_at", "responded_by_user")
        return {name: event[name] for name in names}

    def generate_link_to_ui(
        self,
        *,
        task_instance: TaskInstance,
        base_url: str | None = None,
        options: str | Sequence[str] | None = None,
        params_input: Mapping[str, Any] | None = None,
    ) -> str:
        """The address that Airflow's page has for the question, below a `base_url` of yours."""
        if not base_url:
            raise ArgumentError("A link needs a `base_url`.")
        chosen, fields, ti = as_list(options), dict(params_input or {}), task_instance
        if unknown := [*(set(chosen) - set(self.options)), *(fields.keys() - self._form.keys())]:
            raise ArgumentError(f"`{self.task_id}` has no option or param {listing(unknown)}.")
        query = ({"_options": chosen} if chosen else {}) | fields | {"map_index": ti.map_index}
        path = quote(f"dags/{ti.dag_id}/runs/{ti.run_id}/tasks/{ti.task_id}", safe="/:+")
        return f"{base_url.rstrip('/')}/{path}/required_actions?{urlencode(query)}"

    @staticmethod
    def generate_link_to_ui_from_context(*, context: Context, **arguments: Any) -> str:
        if not isinstance(task := context["task"], HITLOperator):
            raise ArgumentError(f"`{task.task_id}` asks no question, so it has no link.")
        return task.generate_link_to_ui(task_instance=context["ti"], **arguments)


class ApprovalOperator(HITLOperator, SkipMixin):
    """On "Reject", skips its direct downstreams, or all that lies below, or fails."""

    APPROVE = "Approve"
    REJECT = "Reject"

    def __init__(
        self,
        *,
        ignore_downstream_trigger_rules: bool = False,
        fail_on_reject: bool = False,
        **kwargs: Any,
    ) -> None:
        for name in kwargs.keys() & {"options", "multiple"}:
            raise ArgumentError(f"An approval is Approve or Reject, so it takes no `{name}`.")
        super().__init__(options=[self.APPROVE, self.REJECT], multiple=False, **kwargs)
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules
        self.fail_on_reject = fail_on_reject

    def execute_complete(self, context: Context, event: Mapping[str, Any]) -> Any:
        return self.stand_in(context, super().execute_complete(context, event))

    def stand_in(self, context: Context, result: Any) -> Any:
        if isinstance(result, Mapping) and self.REJECT in result.get("chosen_options", ()):
            reason = f"`{self.task_id}` was rejected"
            if self.fail_on_reject:
                raise HITLRejectException(f"{reason}.")
            everything = self.ignore_downstream_trigger_rules
            below = self.get_flat_relatives() if everything else self.downstream_list
            self._skip_tasks(context["ti"], [t for t in below if not t.is_teardown], reason)
        return result


class HITLBranchOperator(BranchMixIn, HITLOperator):
    """Follows the chosen tasks. An option is a task's id, unless `options_mapping` gives that."""

    def __init__(self, *, options_mapping: Mapping[str, str] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options_mapping = dict(options_mapping or {})
        for option, task_id in self.options_mapping.items():
            if option not in self.options or not isinstance(task_id, str):
                raise ArgumentError(
                    f"`options_mapping` goes from options to task ids, not {option!r}: {task_id!r}."
                )

    def execute_complete(self, context: Context, event: Mapping[str, Any]) -> Any:
        chosen = super().execute_complete(context, event)["chosen_options"]
        return self.do_branch(context, [self.options_mapping.get(each, each) for each in chosen])


class HITLEntryOperator(HITLOperator):
    """Asks for its `params`. Unless it is given options, its only one is "OK"."""

    OK = "OK"

    def __init__(self, **kwargs: Any) -> None:
        if "options" not in kwargs:
            kwargs = {"options": [self.OK], "defaults": [self.OK]} | kwargs
        super().__init__(**kwargs)


def request_input(**question: Any) -> NoReturn:
    """As on Airflow 3.3, a file that uses it loads, and its task fails."""
    raise AsyncflowError(
        "request_input() is not supported. Ask with a HITLOperator above the task."
    )
