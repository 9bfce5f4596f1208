"""Recording who did what, and telling them what came of it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from time import time
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Request

from asyncflow.engine.api.internals import Internals
from asyncflow.runtime.secrets import mask
from asyncflow.store import people
from asyncflow.store.people import Action, User

_REMEMBERED, _LONGEST = 1000, 500


class Actions:
    """The audit log. It is kept in the store, or without one, its latest entries in memory."""

    def __init__(self, internals: Internals, on_change: Callable[[], None]) -> None:
        self._internals, self._on_change = internals, on_change
        self._latest: deque[Action] = deque(maxlen=_REMEMBERED)

    def add(self, action: Action) -> None:
        if self._internals.store:
            self._internals.commit_later(partial(people.add_action, action=action))
        else:
            self._latest.appendleft(action)
        self._on_change()

    async def find(self, about: dict[str, str], offset: int, limit: int) -> list[Action]:
        """The latest first."""
        if store := self._internals.store:
            await self._internals.settled()
            return await self._internals.read(partial(people.actions, store, about, offset, limit))
        found = [each for each in self._latest if about.items() <= each._asdict().items()]
        return found[offset : offset + limit]


class Act:
    """One request that may change something."""

    def __init__(self, request: Request) -> None:
        self._request, self.user = request, user_of(request)
        self._outcome = ""

    def done(self, what: str, **about: str) -> None:
        """`about` has the `dag_id` or the `run_id`, if the address lacks it."""
        what, about = mask(what)[:_LONGEST], self._request.path_params | about
        who = self.user.name or f"an unnamed {self.user.role}"
        action = Action(time(), who, what, about.get("dag_id"), about.get("run_id"))
        self._request.app.state.site.actions.add(action)
        self._say("good", what)

    def changed_nothing(self, why: str = "") -> None:
        self._say("note", why[:_LONGEST])

    def _say(self, kind: str, text: str) -> None:
        self._outcome = f"{kind} {quote(text, errors='replace')}".strip()

    def conclude(self, what: str) -> str:
        """The outcome header for the page. It records `what` if the route has recorded nothing."""
        if not self._outcome:
            self.done(what)
        return self._outcome


def user_of(request: Request) -> User:
    user: User = request.state.asyncflow_user
    return user


def act_of(request: Request) -> Act:
    act: Act = request.state.asyncflow_act
    return act


async def _act(request: Request) -> Act:
    return act_of(request)


TheAct = Annotated[Act, Depends(_act)]
