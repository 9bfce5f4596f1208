import sys

import pytest

from asyncflow import Engine, compat
from tests.support import LOOPS

compat.install()


@pytest.fixture
async def engine():
    async with Engine(delays=False) as engine:
        yield engine


@pytest.fixture(params=LOOPS)
def loop_factory(request):
    return LOOPS[request.param]


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path_factory):
    """The command stores its runs there."""
    monkeypatch.setenv("ASYNCFLOW_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("ASYNCFLOW_SECRET_KEY", raising=False)
    monkeypatch.delenv("ASYNCFLOW_KEY_FILE", raising=False)


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    """Loading a DAG file adds its folder to the path."""
    monkeypatch.setattr(sys, "path", list(sys.path))
