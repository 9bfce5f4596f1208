import pytest

from asyncflow import Engine

in_warm_workers = pytest.mark.parametrize("abroad", ["process", "dask"], indirect=True)


@pytest.fixture(params=["isolated", "process", "dask"])
def abroad(request):
    """An engine's options for running all its tasks in workers."""
    if request.param != "dask":
        return {"executor": request.param, "processes": 4}
    return {"executor": "dask", "dask": request.getfixturevalue("cluster").address}


@pytest.fixture
async def engine(abroad):
    async with Engine(delays=False, **abroad) as engine:
        yield engine
