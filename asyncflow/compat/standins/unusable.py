"""Classes that files import and often never use. Making one fails, with advice."""

from typing import Any, NoReturn

from asyncflow.core.errors import AirflowFailException


def unusable(name: str, advice: str, module: str = __name__) -> type:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise AirflowFailException(f"asyncflow has no working `{name}`. {advice}")

    return type(name, (), {"__init__": refuse, "__module__": module})


renew_from_kt = unusable("renew_from_kt", "Renew the ticket with `kinit`, outside asyncflow.")
AirflowJsonEncoder = unusable("AirflowJsonEncoder", "Use the module `json`.")
