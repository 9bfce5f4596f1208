"""`ObjectStoragePath`: a path on any fsspec file system, with credentials from a Connection."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from upath import UPath
from upath._stat import UPathStatResult

from asyncflow.runtime.filesystems import fs_for_path

try:
    from upath.extensions import ProxyUPath
except ImportError:  # Before 0.3.
    from asyncflow.runtime.path_proxy import PathProxy as ProxyUPath  # type: ignore[assignment]

_WITH_CONN_ID = re.compile(r"([\w+.-]+://)([^/]*)@(.*)", re.DOTALL)


class _LateFileSystem:
    """Paths are made while a DAG file loads, when their Connections may not exist."""

    def __init__(self, protocol: str, conn_id: str | None, options: Mapping[str, Any]) -> None:
        self._arguments = protocol or "file", conn_id, options

    def real(self) -> Any:
        return fs_for_path(*self._arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real(), name)


class _Stat(dict[str, Any]):
    """fsspec's facts by key, and those of `os.stat` as attributes."""

    def __getattr__(self, name: str) -> Any:
        return getattr(UPathStatResult.from_info(self), name)


class ObjectStoragePath(ProxyUPath):
    """Like `pathlib.Path`. The Connection is `conn_id`, or as in `s3://conn_id@bucket/key`."""

    __version__: ClassVar[int] = 1
    sep: ClassVar[str] = "/"
    conn_id: str | None

    def __init__(
        self, *args: Any, protocol: str | None = None, conn_id: str | None = None, **options: Any
    ) -> None:
        first: Any
        first, *rest = args or ("",)
        if isinstance(first, ObjectStoragePath):
            conn_id = conn_id or first.conn_id
            first = first.__wrapped__
        elif isinstance(first, str) and (found := _WITH_CONN_ID.fullmatch(first)):
            first, conn_id = found[1] + found[3], conn_id or found[2]
        self._wrap(UPath(first, *rest, protocol=protocol, **options), conn_id or None)

    def _wrap(self, path: Any, conn_id: str | None) -> None:
        self.__wrapped__, self.conn_id = path, conn_id
        # universal-pathlib has no public way to give a path its file system.
        self._late = path._fs_cached = _LateFileSystem(path.protocol, conn_id, path.storage_options)

    def _from_upath(self, upath: Any, /) -> Self:  # type: ignore[override]
        if isinstance(upath, type(self)):
            return upath
        derived = object.__new__(type(self))
        derived._wrap(upath, self.conn_id)
        return derived

    @classmethod
    def cwd(cls) -> Self:
        return cls(os.getcwd())

    @classmethod
    def home(cls) -> Self:
        return cls(os.path.expanduser("~"))

    @property
    def fs(self) -> Any:
        return self._late.real()

    def _bucket_and_key(self) -> tuple[str, str]:
        _, separator, rest = str(self.__wrapped__).partition("://")
        bucket, _, key = rest.partition("/") if separator else ("", "", self.path)
        return bucket, key.lstrip("/")

    @property
    def bucket(self) -> str:
        return self._bucket_and_key()[0]

    container = bucket

    @property
    def key(self) -> str:
        return self._bucket_and_key()[1]

    @property
    def namespace(self) -> str:
        return f"{self.protocol}://{self.bucket}" if self.bucket else self.protocol

    def samestore(self, other: object) -> bool:
        return isinstance(other, ObjectStoragePath) and (
            (self.protocol, self.conn_id) == (other.protocol, other.conn_id)
        )

    def stat(self, *, follow_symlinks: bool = True) -> Any:
        return _Stat(self.fs.info(self.path), protocol=self.protocol, conn_id=self.conn_id)

    def size(self) -> Any:
        return self.fs.size(self.path)

    def checksum(self) -> Any:
        return self.fs.checksum(self.path)

    def ukey(self) -> Any:
        return self.fs.ukey(self.path)

    def sign(self, expiration: int = 100, **kwargs: Any) -> Any:
        return self.fs.sign(self.path, expiration=expiration, **kwargs)

    def read_block(self, offset: int, length: int | None, delimiter: bytes | None = None) -> Any:
        return self.fs.read_block(self.path, offset, length, delimiter)

    def rename(self, target: Any, **kwargs: Any) -> Self:
        """Early releases of 0.3 would take the target's Connection for a part of its path."""
        target = target.__wrapped__ if isinstance(target, ObjectStoragePath) else target
        return self._from_upath(self.__wrapped__.rename(target, **kwargs))

    def replace(self, target: Any) -> Self:
        return self.rename(target)

    def copy(self, dst: Any, recursive: bool = False, **kwargs: Any) -> None:  # type: ignore[override]
        """To a file or into a folder, of any store. A folder needs `recursive`."""
        target = ObjectStoragePath(dst)
        if self.is_dir() and not recursive:
            raise IsADirectoryError(f"{self} is a folder, so it needs recursive=True.")
        if self._shares_fs_with(target):
            self.fs.copy(self.path, target.path, recursive=recursive, **kwargs)
        elif self.protocol in ("", "file"):
            target.fs.put(self.path, target.path, recursive=recursive, **kwargs)
        elif target.protocol in ("", "file"):
            self.fs.get(self.path, target.path, recursive=recursive, **kwargs)
        elif self.is_dir():
            root = self.path.rstrip("/")
            for name in self.fs.find(root):
                self._stream(name, target / name.removeprefix(root).lstrip("/"))
        else:
            is_folder = str(dst).endswith("/") or target.is_dir()
            self._stream(self.path, target / self.name if is_folder else target)

    def _shares_fs_with(self, other: ObjectStoragePath) -> bool:
        return self.samestore(other) and self.storage_options == other.storage_options

    def _stream(self, name: str, target: ObjectStoragePath) -> None:
        with self.fs.open(name, "rb") as source:
            target.fs.makedirs(target.parent.path, exist_ok=True)
            with target.open("wb") as sink:
                shutil.copyfileobj(source, sink)

    def move(self, path: Any, recursive: bool = False, **kwargs: Any) -> None:  # type: ignore[override]
        if self._shares_fs_with(target := ObjectStoragePath(path)):
            self.fs.move(self.path, target.path, recursive=recursive, **kwargs)
        else:
            self.copy(path, recursive, **kwargs)
            self.fs.rm(self.path, recursive=recursive)

    def copy_into(self, target_dir: Any, recursive: bool = False, **kwargs: Any) -> None:  # type: ignore[override]
        self.copy(self._inside(target_dir), recursive, **kwargs)

    def move_into(self, target_dir: Any, recursive: bool = False, **kwargs: Any) -> None:  # type: ignore[override]
        self.move(self._inside(target_dir), recursive, **kwargs)

    def _inside(self, folder: Any) -> ObjectStoragePath:
        if not (target := ObjectStoragePath(folder)).is_dir():
            raise NotADirectoryError(f"{target} is not a folder.")
        return target / self.name

    def serialize(self) -> dict[str, Any]:
        return {"path": str(self), "conn_id": self.conn_id, "kwargs": dict(self.storage_options)}

    @classmethod
    def deserialize(cls, data: Mapping[str, Any], version: int = 1) -> Self:
        return cls(data["path"], conn_id=data["conn_id"], **data["kwargs"])

    def __reduce__(self) -> tuple[Any, ...]:
        return self.deserialize, (self.serialize(),)

    def __eq__(self, other: object) -> bool:
        return self.samestore(other) and str(self) == str(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        text = str(self.__wrapped__)
        return text.replace("://", f"://{self.conn_id}@", 1) if self.conn_id else text

    def __repr__(self) -> str:
        return f"ObjectStoragePath({str(self)!r})"
