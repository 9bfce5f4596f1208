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
def own_import_path(monkeypatch):
    """Loading a DAG file adds its folder to the path."""
    monkeypatch.setattr(sys, "path", list(sys.path))
