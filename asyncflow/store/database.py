"""What a store needs of its database. Its SQL is what SQLite and PostgreSQL have in common.

A transaction that writes has the store to itself, so ids and counts that it reads stay true until
its end. The exception is PostgreSQL's *ordinary* commits, which read nothing and may overlap.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from asyncflow.core.errors import ArgumentError, StoreError, needing_extra

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from asyncflow.store.writer import Writer

T = TypeVar("T")
_NO_PATH = re.compile(
    r"^$|^:memory:$|://|^[^/@]+:[^/@]+@|^postgres(ql)?:/|(^|\s)(host|dbname|password)\s*="
)
MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("[0-9]*.sql"))


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, args: Sequence[Any] = ..., /) -> Cursor: ...


class Database(Protocol):
    """Any thread may call it."""

    location: str | Path
    name: str
    """For messages. It holds no password."""
    key_file: Path
    is_shared: bool
    """Other machines may use it."""

    def query(self, sql: str, args: Sequence[Any]) -> list[Any]: ...

    def read(self, work: Callable[[Connection], T]) -> T:
        """Run `work` on a consistent snapshot."""

    def write(self, work: Callable[[Connection], T]) -> T:
        """All of it or none. `work` may be called again, should a connection break."""

    def problem(self, error: Exception) -> StoreError:
        """What an error within `work` means. It is a `WriteRefused` if the data is at fault."""

    def shrink(self) -> bool:
        """Give some unused room back to the disk. False if there is none."""

    def is_alive(self, owner: str | None) -> bool: ...

    def oust(self, db: Connection, owner: str) -> bool:
        """Make sure that an owner which seemed dead never commits again. False if it lives."""

    def announce_settings(self, db: Connection) -> None:
        """This transaction changes a Variable, a Connection or a pool. Writers must hear of it."""

    def writer(self, loop: AbstractEventLoop, lease: float) -> Writer:
        """It blocks."""

    def close(self) -> None:
        """A later read opens it again."""


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def open_database(location: str | os.PathLike[str]) -> Database:
    if sys.platform == "win32":
        raise StoreError("A store needs Linux or macOS. On Windows use WSL, or run in memory.")
    if is_postgres(text := os.fspath(location)):
        with needing_extra("postgres"):
            from asyncflow.store.postgres.database import PostgresDatabase
        return PostgresDatabase(text)
    if _NO_PATH.search(text):
        raise ArgumentError(
            "A store is the path of a SQLite file, or a postgresql:// URL given as text. "
            "For none, leave it out."
        )
    from asyncflow.store.sqlite.database import SqliteDatabase

    return SqliteDatabase(Path(text).expanduser().resolve())


def default_location() -> str | Path:
    """Where the command keeps its store."""
    return os.environ.get("ASYNCFLOW_STORE") or home() / "state.db"


def is_absent(location: str | os.PathLike[str]) -> bool:
    """Whether it is the path of a file that opening it would make."""
    return not (_NO_PATH.search(os.fspath(location)) or Path(location).expanduser().exists())


def require_known_format(name: object, version: int) -> None:
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{name} has the format {version}, from a newer asyncflow. This one reads up to "
            f"{len(MIGRATIONS)}, and has left it as it is."
        )


def require_no_engines(name: object, version: int, engines: Sequence[str]) -> None:
    """Before a migration. An owner's id begins with its process id."""
    if engines:
        processes = ", ".join(sorted({owner.partition("-")[0] for owner in engines}))
        raise StoreError(
            f"{name} has the format {version}, and an older asyncflow is using it (process "
            f"{processes}). Stop that first, so that the store can be migrated. It is unchanged."
        )


def home() -> Path:
    return Path(os.environ.get("ASYNCFLOW_HOME") or "~/.asyncflow").expanduser()
