import pytest

from tests.durable.conftest import spawn, store

__all__ = ["spawn", "store"]


@pytest.fixture(params=["memory", "stored"])
def any_store(request, tmp_path):
    return tmp_path / "state.db" if request.param == "stored" else None
