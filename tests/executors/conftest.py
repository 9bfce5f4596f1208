import pytest

from asyncflow import Engine


@pytest.fixture(params=["process", "dask"])
def abroad(request):
    """An engine's options for running all its tasks in workers."""
    if request.param == "process":
        return {"executor": "process", "processes": 4}
    return {"executor": "dask", "dask": request.getfixturevalue("cluster").address}


@pytest.fixture
async def engine(abroad):
    async with Engine(delays=False, **abroad) as engine:
        yield engine
