"""Who a token or a session stands for."""

from __future__ import annotations

import hmac
import secrets
from contextlib import suppress
from functools import partial
from time import time

from asyncflow.core.errors import ArgumentError, AsyncflowError
from asyncflow.engine.api.internals import Internals
from asyncflow.store import people
from asyncflow.store.people import ROLES, User

ADMIN = User(None, "admin")
"""Whoever has the server's own token."""
_SESSION = "session."
Verdict = bool | str | tuple[str, str] | None


def user_for(verdict: Verdict) -> User | None:
    """From what the host's `authenticate` has returned."""
    match verdict:
        case True:
            return ADMIN
        case str() if verdict:
            role = verdict.lower()
            return User(None, role) if role in ROLES else User(verdict, "admin")
        case (str(name), str(role)) if role in ROLES:
            return User(name or None, role)
    return None


class Authenticator:
    def __init__(self, secret: str | None, internals: Internals) -> None:
        if secret is not None and not (isinstance(secret, str) and secret.strip()):
            raise ArgumentError("The token must be text that is not empty.")
        self.can_sign_in = secret is not None
        """If not, only the host's `authenticate` lets anyone in."""
        self._secret, self._internals = (secret or "").strip().encode(), internals
        self._sessions: dict[str, float] = {}
        """Without a store, when each expires."""

    def _signed(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(errors="replace"), "sha256").hexdigest()

    def ticket(self, seconds: float) -> str:
        """For a link, in place of the server's own token."""
        expiry = str(int(time() + seconds))
        return f"{expiry}.{self._signed(expiry)}"

    def accepts_ticket(self, ticket: str) -> bool:
        expiry, _, signature = ticket.partition(".")
        is_ours = ticket.isascii() and hmac.compare_digest(signature, self._signed(expiry))
        return self.can_sign_in and is_ours and expiry.isdecimal() and int(expiry) > time()

    async def with_token(self, given: str) -> User | None:
        if not (self.can_sign_in and (given := given.strip())):
            return None
        if hmac.compare_digest(given.encode(errors="replace"), self._secret):
            return ADMIN
        store = self._internals.require_open().store
        return (
            await self._internals.read(partial(people.user_with, store, given)) if store else None
        )

    async def with_secret(self, given: str) -> User | None:
        """A token, or the id of a session."""
        if not (self.can_sign_in and given.startswith(_SESSION)):
            return await self.with_token(given)
        if store := self._internals.require_open().store:
            user = await self._internals.read(partial(people.signed_in, store, self._keys(given)))
        else:
            user = ADMIN if self._sessions.get(self._signed(given), 0) > time() else None
        return user or await self.with_token(given)

    async def is_revoked(self, secret: str | None) -> bool:
        """`None` stands for whatever the host's `authenticate` had accepted."""
        with suppress(AsyncflowError):
            return secret is not None and not await self.with_secret(secret)
        return False

    def _keys(self, session: str) -> tuple[str, str]:
        """A session's key if it is a user's, and if it is the token's. A new token voids that."""
        return people.digest(session), self._signed(session)

    async def begin_session(self, user: User, seconds: float) -> str:
        session, expires = _SESSION + secrets.token_urlsafe(24), time() + seconds
        key = self._keys(session)[user.name is None]
        if self._internals.require_open().store:
            add = partial(people.add_session, key=key, name=user.name, expires=expires)
            await self._internals.commit(add)
        else:
            self._sessions = {k: end for k, end in self._sessions.items() if end > time()}
            self._sessions[key] = expires
        return session

    async def end_session(self, session: str) -> None:
        self._sessions.pop(self._signed(session), None)
        if self._internals.store:
            await self._internals.commit(partial(people.drop_sessions, keys=self._keys(session)))
