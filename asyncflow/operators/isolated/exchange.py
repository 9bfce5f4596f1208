"""What goes to the other Python and what comes back, as files in a private folder."""

from __future__ import annotations

import ast
import inspect
import json
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any

from asyncflow.core.errors import AsyncflowError, UnserializableValue
from asyncflow.core.wording import describe

SERIALIZERS = ("pickle", "cloudpickle", "dill")
_PROTOCOL = 4  # Every Python since 3.4 reads it.


@lru_cache(maxsize=256)
def source_of(function: Callable[..., Any]) -> str:
    """The source without decorators, padded to its line numbers so that tracebacks are right."""
    if hasattr(function, "__wrapped__"):
        raise AsyncflowError(
            f"`{function.__name__}` is wrapped by a decorator, which the other Python does not "
            "have. Apply it to an inner function."
        )
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError:
        raise AsyncflowError(
            f"The other Python needs the source of `{function.__name__}`, so define it in a file."
        ) from None
    # Taking the indentation off would change strings that span lines.
    opening = ["if True:\n"] if lines[0][0].isspace() else []
    tree = ast.parse("".join(opening + lines))
    start = next(
        node.lineno - len(opening) - 1
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    )
    return "".join(opening + ["\n"] * (first + start - 1 - len(opening)) + lines[start:])


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise AsyncflowError(f"The serializer {name} is missing: pip install {name}") from None


def _as_moment(value: Any) -> tuple[str, str | None] | None:
    pendulum = sys.modules.get("pendulum")
    if not (pendulum and isinstance(value, pendulum.DateTime) and value.tzinfo):
        return None
    return datetime.isoformat(value), getattr(value.tzinfo, "key", None)


def _dumps(library: Any, value: Any) -> bytes:
    kind = type("Writer", (library.Pickler,), {"persistent_id": staticmethod(_as_moment)})
    kind(data := BytesIO(), _PROTOCOL).dump(value)
    return data.getvalue()


def _packed_arguments(serializer: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bytes:
    library = _library(serializer)
    try:
        return _dumps(library, (list(args), dict(kwargs)))
    except Exception:
        for name, value in (*enumerate(args, 1), *kwargs.items()):
            try:
                _dumps(library, value)
            except Exception as error:
                raise UnserializableValue(
                    f"The argument `{name}` cannot be sent with {serializer}: {error}"
                ) from None
        raise


def write_call(
    folder: Path,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    serializer: str,
    string_args: Sequence[Any],
    expect_airflow: bool,
) -> Path:
    """Returns the script to run."""
    source, file = source_of(function), Path(function.__code__.co_filename).absolute()
    call = {
        "source": source,
        "file": str(file),
        "name": function.__code__.co_name,
        "import_path": [str(each) for each in file.parents if str(each) in sys.path][:1],
        "imports_airflow": expect_airflow and "airflow" in source,
        "serializer": serializer,
        "protocol": _PROTOCOL,
        "string_args": [str(each) for each in string_args],
    }
    # The folder of the file may be a site-packages, whose packages must stay out.
    if any(part.endswith("-packages") for part in file.parts):
        call["import_path"] = []
    (folder / "call.json").write_text(json.dumps(call))
    (folder / "arguments").write_bytes(_packed_arguments(serializer, args, kwargs))
    # Copied, since running it in place would put our modules on the import path.
    return shutil.copyfile(Path(__file__).with_name("child.py"), folder / "asyncflow_child.py")


def read_error(folder: Path) -> str | None:
    file = folder / "error"
    return file.read_text("utf-8") if file.exists() else None


def read_result(folder: Path, serializer: str) -> Any:
    if not (file := folder / "result").exists():  # The function called `sys.exit(0)`.
        return None
    try:
        return _library(serializer).loads(file.read_bytes())
    except Exception as error:
        raise AsyncflowError(
            f"The function's result cannot be read here ({describe(error)}). Return plain data."
        ) from None
