"""Encrypting secrets, with a Fernet key from the environment or from a key file."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from asyncflow.core.blocking import may_block
from asyncflow.core.errors import StoreError

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

KEY_SETTING = "ASYNCFLOW_SECRET_KEY"
KEY_FILE_SETTING = "ASYNCFLOW_KEY_FILE"


class Seal:
    def __init__(self, key_file: Path, sample: Callable[[], str | None]) -> None:
        self._sample = sample
        """Gives a secret that is already stored, if there is one."""
        self._is_checked = False
        self._key = os.environ.get(KEY_SETTING)
        self._key_file = Path(os.environ.get(KEY_FILE_SETTING) or key_file)

    @property
    def key_file(self) -> Path | None:
        return None if self._key else self._key_file

    @property
    def has_key(self) -> bool:
        return bool(self._key) or self._key_file.exists()

    def copy_key_file(self, path: Path) -> None:
        """For a copy of the store. A key that the environment names serves that as it is."""
        if not (self._key or os.environ.get(KEY_FILE_SETTING)):
            _create_key_file(path, self._key_file.read_bytes())

    @cached_property
    def _fernet(self) -> Fernet:
        from cryptography.fernet import Fernet

        try:
            return Fernet((self._key or self._key_file.read_text("utf-8-sig")).strip())
        except FileNotFoundError:
            raise StoreError(
                f"The store's secrets need their key: {self._key_file} is missing, "
                f"and {KEY_SETTING} is not set."
            ) from None
        except (OSError, ValueError) as error:
            raise StoreError(f"The key in {self._source} cannot be used: {error}") from None

    @property
    def _source(self) -> object:
        return KEY_SETTING if self._key else self._key_file

    def close(self, data: bytes) -> bytes:
        if not self._is_checked:  # Secrets under two keys could never all be read.
            may_block()
            if token := self._sample():
                self.open(token)
            elif not self.has_key:
                from cryptography.fernet import Fernet

                _create_key_file(self._key_file, Fernet.generate_key() + b"\n")
            self._is_checked = True
        return self._fernet.encrypt(data)

    def open(self, token: bytes | str) -> bytes:
        from cryptography.fernet import InvalidToken

        try:
            data = self._fernet.decrypt(token)
        except InvalidToken:
            raise StoreError(
                f"The key in {self._source} is not the one that this secret was stored with."
            ) from None
        self._is_checked = True
        return data


def _create_key_file(path: Path, key: bytes) -> None:
    """It appears whole or not at all, and of two processes that race, one key is kept."""
    import tempfile

    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(key)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
