"""The script that the other Python runs. That may be an old one, with only the standard library."""

import __future__

import json
import os
import pickle
import sys
import traceback
import types
from datetime import datetime
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def _moment(parts: Any) -> Any:
    """A pendulum date travels as text, since this Python may have another pendulum, or none."""
    moment = datetime.fromisoformat(parts[0])
    if not find_spec("pendulum"):
        return moment
    moment = import_module("pendulum").instance(moment)
    return moment.in_timezone(parts[1]) if parts[1] else moment


def _stand_in_for_airflow() -> None:
    real = find_spec("airflow")
    if not (real and real.origin) and find_spec("asyncflow"):
        import_module("asyncflow.compat").install()


def _call(folder: str) -> None:
    with open(os.path.join(folder, "call.json")) as text:
        call = json.load(text)
    sys.path.extend(call["import_path"])
    if call["imports_airflow"]:
        _stand_in_for_airflow()
    serializer = import_module(call["serializer"])
    with open(os.path.join(folder, "arguments"), "rb") as file:
        reader: Any = type(
            "Reader",
            (getattr(serializer, "Unpickler", pickle.Unpickler),),
            {"persistent_load": staticmethod(_moment)},
        )
        args, kwargs = reader(file).load()
    names = {"__name__": "__main__", "virtualenv_string_args": call["string_args"]}
    names.update(sys=sys, os=os)  # Functions written for Airflow find these without an import.
    # Annotations may name what only the DAG file has imported.
    exec(compile(call["source"], call["file"], "exec", __future__.annotations.compiler_flag), names)
    result = names[call["name"]](*args, **kwargs)
    if isinstance(result, types.CoroutineType):
        result = import_module("asyncio").run(result)
    try:
        data = serializer.dumps(result, call["protocol"])
    except Exception as error:
        raise TypeError(f"Its result cannot be sent with {call['serializer']}: {error}") from None
    with open(os.path.join(folder, "result"), "wb") as output:
        output.write(data)


def main(folder: str) -> None:
    try:
        _call(folder)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        with open(os.path.join(folder, "error"), "wb") as file:
            file.write(f"{type(error).__name__}: {error}".encode("utf-8", "backslashreplace"))
        sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1])
