"""A question that a task puts to a person, and which answers fit it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from asyncflow.core.errors import AsyncflowError, ParamValidationError
from asyncflow.core.wording import did_you_mean, listing
from asyncflow.graph.params import Param

QUESTION_KEY = "hitl_question"
"""The XCom that holds it, so that a process with only the store can read it."""


class InvalidAnswer(AsyncflowError, ValueError):
    """The answer does not fit the question, or nothing waits for it."""


@dataclass(frozen=True)
class Question:
    task_id: str
    map_index: int
    try_number: int
    subject: str
    body: str | None
    options: list[str]
    defaults: list[str] | None
    multiple: bool
    params: dict[str, dict[str, Any]]
    """For each field its `description`, its JSON `schema`, and its default `value` if any."""
    assigned_users: list[dict[str, str]]

    def checked_options(self, chosen: str | Iterable[str]) -> list[str]:
        several = isinstance(chosen, Iterable) and not isinstance(chosen, str)
        options: list[Any] = list(chosen) if several else [chosen]
        offer = f"Choose from {listing(self.options, 20)}."
        for option in options:
            if option not in self.options:
                raise InvalidAnswer(f"{option!r} is no option of `{self.task_id}`. {offer}")
        if not options or (len(options) > 1 and not self.multiple):
            count = "at least one option" if self.multiple else "one option"
            raise InvalidAnswer(f"`{self.task_id}` takes {count}. {offer}")
        return list(dict.fromkeys(options))

    def checked_params(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """With the defaults for the fields that are left out."""
        if not isinstance(given, Mapping):
            raise InvalidAnswer(f"`params_input` must be a dict, not {given!r}.")
        for name in given.keys() - self.params.keys():
            hint = did_you_mean(str(name), self.params)
            raise InvalidAnswer(f"`{self.task_id}` has no param `{name}`.{hint}")
        values = {}
        for name, field in self.params.items():
            if name not in given and "value" not in field:
                raise InvalidAnswer(f"`{self.task_id}` needs a value for the param `{name}`.")
            value = given.get(name, field.get("value"))
            try:
                values[name] = Param(value, schema=field["schema"]).resolve(name=name)
            except ParamValidationError as error:
                raise InvalidAnswer(error.args[0]) from None
        return values

    def checked_user(self, user: str) -> dict[str, str]:
        for assigned in self.assigned_users:
            if user in (assigned.get("id"), assigned.get("name")):
                return assigned
        if self.assigned_users:
            names = [each.get("name") or each["id"] for each in self.assigned_users]
            raise InvalidAnswer(f"`{self.task_id}` asks {listing(names, 20)}, not `{user}`.")
        return {"id": user, "name": user}


def answers_try(signal: Any, try_number: int) -> bool:
    """A signal outlives a retry and a clearing, but an approval must not."""
    return isinstance(signal, dict) and signal.get("answers_try") == try_number
