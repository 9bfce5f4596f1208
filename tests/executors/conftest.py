import pytest

from asyncflow import Engine

in_warm_workers = pytest.mark.parametrize("abroad", ["process", "dask"], indirect=True)


@pytest.fixture
async def engine(abroad):
    async with Engine(delays=False, **abroad) as engine:
        yield engine
