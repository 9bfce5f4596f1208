"""Classes that files import and often never use. Making one fails, with advice."""

from typing import Any, NamedTuple, NoReturn

from asyncflow.core.errors import AirflowFailException


def _unusable(name: str, advice: str) -> type:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise AirflowFailException(f"asyncflow has no working `{name}`. {advice}")

    return type(name, (), {"__init__": refuse})


SubprocessHook = _unusable("SubprocessHook", "Use BashOperator, or the module `subprocess`.")
renew_from_kt = _unusable("renew_from_kt", "Renew the ticket with `kinit`, outside asyncflow.")
AirflowJsonEncoder = _unusable("AirflowJsonEncoder", "Use the module `json`.")


class SubprocessResult(NamedTuple):
    exit_code: int
    output: str
