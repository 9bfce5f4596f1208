"""`.airflowignore`, whose lines Airflow 2 reads as regular expressions, and 3 as globs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from asyncflow.compat.versions import version_setting
from asyncflow.runtime.configuration import option

_WILDCARD_OF_A_GLOB = re.compile(r"(?<![.)\]\\])(?<!\\[dsw])\*")
_ONLY_IN_A_REGEX = re.compile(r"[$(|+\\]|^\^")


class Rule(NamedTuple):
    folder: Path
    """It holds in and below this."""
    glob: str | None
    regex: re.Pattern[str] | None
    regex_base: Path
    ignores: bool = True

    def matches(self, path: Path) -> bool:
        if not path.is_relative_to(self.folder):
            return False
        if self.regex and self.regex.search(path.relative_to(self.regex_base).as_posix()):
            return True
        if not self.glob or (self.glob.endswith("/") and not path.is_dir()):
            return False
        if "/" not in self.glob.rstrip("/"):
            return fnmatchcase(path.name, self.glob.rstrip("/"))
        return _fits(path.relative_to(self.folder).parts, self.glob.strip("/").split("/"))


def _fits(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not (parts and pattern):
        return not (parts or pattern)
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_fits(parts[n:], pattern[1:]) for n in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def _syntax(airflow_version: int | None) -> str | None:
    setting = option("core", "dag_ignore_file_syntax")
    return setting or {"2": "regexp", "3": "glob"}.get(version_setting(airflow_version))


def rules_in(folder: Path, root: Path, airflow_version: int | None) -> Iterator[Rule]:
    """If the syntax is unknown a line is read both ways, unless it is plainly a glob."""
    syntax = _syntax(airflow_version)
    lines = (folder / ".airflowignore").read_text("utf-8-sig").splitlines()
    for line in filter(None, (each.partition("#")[0].strip() for each in lines)):
        is_glob = _WILDCARD_OF_A_GLOB.search(line) and not _ONLY_IN_A_REGEX.search(line)
        regex = None
        if syntax == "regexp" or not (syntax or is_glob or line[0] == "!"):
            with suppress(re.error):
                regex = re.compile(line)
        if syntax == "regexp":
            yield Rule(folder, None, regex, root)
        else:
            yield Rule(folder, line.removeprefix("!"), regex, folder, ignores=line[0] != "!")


def is_ignored(path: Path, rules: Sequence[Rule]) -> bool:
    """The last rule that matches decides."""
    return next((rule.ignores for rule in reversed(rules) if rule.matches(path)), False)
