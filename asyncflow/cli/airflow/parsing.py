"""From a command line to the function of its verb. As in Airflow, an error exits with 1."""

import logging
import sys
from argparse import ArgumentParser
from importlib import import_module
from itertools import takewhile
from typing import NoReturn

from asyncflow.cli import streams
from asyncflow.cli.airflow.verbs import FLAGS_INSTEAD, INSTEAD, VERBS
from asyncflow.cli.exiting import exiting


def _refuse(problem: str) -> NoReturn:
    streams.complain("error", problem)
    sys.exit(2)


def _verb_of(words: list[str]) -> str:
    """The verb that the words name. If there is none, it prints help or advice and exits."""
    said = list(takewhile(lambda word: not word.startswith("-"), words[:2]))
    whole, group = " ".join(said), "".join(said[:1])
    for name in whole, group:
        if name in VERBS:
            return name
    near = [verb for verb in VERBS if verb.startswith(f"{group} ")]
    if not said or (near and whole == group):
        print("asyncflow stands in for Airflow here, with:", *near or VERBS, sep="\n  airflow ")
        sys.exit(0 if {"-h", "--help"}.intersection(words) else 2)
    advice = INSTEAD.get(whole) or INSTEAD.get(group) or "See `asyncflow --help`."
    _refuse(f"asyncflow stands in for Airflow here, and has no `airflow {whole}`. {advice}")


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
    with exiting(error_code=1):
        _run(sys.argv[1:])
