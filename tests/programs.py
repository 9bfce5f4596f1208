"""Programs that pip cannot install. A test that needs a missing one is left out, and counted."""

import shutil
from collections import Counter

import pytest

from benchmarks import postgres
from benchmarks.hosting import chromium_program


def nginx():
    return shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


# How to find each, and how to install it.
PROGRAMS = {
    "PostgreSQL": (postgres.version, "apt install postgresql, or put initdb on PATH"),
    "Chromium": (chromium_program, "apt install chromium-headless-shell, or put chromium on PATH"),
    "PgBouncer": (postgres.pooler, "apt install pgbouncer, or put it on PATH"),
    "nginx": (nginx, "apt install nginx-light, or put it on PATH"),
}


def need(name, config):
    find, advice = PROGRAMS[name]
    if find():
        return
    if config.getoption("require_programs"):
        pytest.fail(f"{_reason(name)}: {advice}", pytrace=False)
    pytest.skip(_reason(name))


def _reason(name):
    return f"{name} is not installed"


def left_out(skipped):
    """The lines of a summary. It goes by reports, as the tests run in other processes."""
    for name, (_, advice) in PROGRAMS.items():
        ids = [each.nodeid for each in skipped if each.longrepr[-1].endswith(_reason(name))]
        if ids:
            yield f"{len(ids)} for want of {name} ({advice}):"
            files = Counter(each.partition("::")[0] for each in ids)
            yield from (f"{count:6} in {file}" for file, count in sorted(files.items()))
