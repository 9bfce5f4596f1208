"""From a command line to the function of its verb. As in Airflow, an error exits with 1."""

import logging
import sys
from argparse import ArgumentParser
from importlib import import_module
from typing import NoReturn

from asyncflow.cli import streams
from asyncflow.cli.airflow.verbs import FLAGS_INSTEAD, INSTEAD, VERBS
from asyncflow.core.errors import AsyncflowError


def _refuse(problem: str) -> NoReturn:
    streams.complain("error", problem)
    sys.exit(2)


def _verb_of(words: list[str]) -> str:
    """Or else it says what there is."""
    names = " ".join(words[:2]), "".join(words[:1])
    for name in names:
        if name in VERBS:
            return name
    near = [verb for verb in VERBS if verb.startswith(f"{names[1]} ")] or list(VERBS)
    if {"-h", "--help"}.intersection(words[:2]):
        print("asyncflow stands in for Airflow here, with:", *near, sep="\n  airflow ")
        sys.exit(0)
    advice = INSTEAD.get(names[0]) or INSTEAD.get(names[1]) or "See `asyncflow --help`."
    if near != list(VERBS):
        advice += f" There are: {', '.join(near)}."
    _refuse(f"asyncflow stands in for Airflow here, and has no `airflow {names[0]}`. {advice}")


def _run(words: list[str]) -> None:
    name = _verb_of(words)
    function, arguments = VERBS[name]
    parser = ArgumentParser(f"airflow {name}")
    parser.add_argument("-v", "--verbose", action="store_true")
    for spellings, options in arguments.items():
        parser.add_argument(*spellings.split(), **options)
    given, others = parser.parse_known_args(words[len(name.split()) :])
    if others:  # Only a flag is named, as a value may be a secret.
        flag = next((each.partition("=")[0] for each in others if each.startswith("-")), None)
        advice = (
            text for flags, text in FLAGS_INSTEAD.get(name, {}).items() if flag in flags.split()
        )
        _refuse(
            f"asyncflow's `airflow {name}` does not take {flag or 'that many arguments'}. "
            + next(advice, f"`airflow {name} --help` lists what it takes.")
        )
    if vars(given).pop("verbose"):
        logging.getLogger().setLevel(logging.DEBUG)
    module, _, attribute = function.partition(".")
    getattr(import_module(f"{__package__}.{module}"), attribute)(given)


def main() -> None:
    streams.set_up()
    try:
        _run(sys.argv[1:])
    except AsyncflowError as error:
        streams.complain("error", error)
        sys.exit(1)
