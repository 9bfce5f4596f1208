"""One connection to PostgreSQL, behind the `Connection` that the store's SQL is written for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import count
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from asyncflow.store.postgres import poolers

CHANNEL, SETTINGS_CHANNEL = "asyncflow", "asyncflow_settings"


def _patience(seconds: float) -> dict[str, Any]:
    """A peer that has vanished is noticed in this time, unless the URL says otherwise."""
    whole = max(round(seconds), 2)
    return {
        "connect_timeout": whole,
        "keepalives_idle": whole // 2,
        "keepalives_interval": 1,
        "tcp_user_timeout": whole * 1000,
    }


_SETTINGS = """
    SET search_path = asyncflow;
    SET default_transaction_isolation = 'read committed';
    SET extra_float_digits = 3;
    SET statement_timeout = 0;
    SET lock_timeout = 0;
    SET idle_in_transaction_session_timeout = '60s';
    SET tcp_keepalives_idle = 10;
    SET tcp_keepalives_interval = 5;
    SET tcp_user_timeout = 30000;
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'
"""


@lru_cache(maxsize=512)
def numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


def without_nul(values: Sequence[Any]) -> list[Any]:
    """PostgreSQL's text cannot hold that character, which a task's output may."""
    return [each.replace("\0", "\\x00") if isinstance(each, str) else each for each in values]


class Session:
    def __init__(self, url: str, name: str, patience: float) -> None:
        options: dict[str, Any] = _patience(patience) | conninfo_to_dict(url)
        options |= {"application_name": name, "client_encoding": "UTF8"}
        connect = partial(psycopg.connect, autocommit=True, **options)
        self.raw = connect(cursor_factory=psycopg.RawCursor)
        try:
            self.backend = poolers.backend_of(self.raw)
            poolers.require_own_session(self.raw, self.backend, connect)
            self.raw.execute(_SETTINGS)
        except BaseException:
            self.close()
            raise

    def execute(self, sql: str, args: Sequence[Any] = ()) -> Any:
        return self.raw.execute(numbered(sql), without_nul(args))

    @contextmanager
    def transaction(self, kind: str = "") -> Iterator[None]:
        self.execute(f"BEGIN {kind}")
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(psycopg.Error):
                self.raw.rollback()
            raise

    def announce(self) -> None:
        self.execute(f"NOTIFY {CHANNEL}")

    @property
    def is_broken(self) -> bool:
        return self.raw.closed

    def close(self) -> None:
        self.raw.close()
