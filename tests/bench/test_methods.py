"""METG, open-loop load and comparison, on engines and clocks that are made up."""

import asyncio

import pytest

from asyncflow.bench import compare, find_metg, offer, takeoff
from tests.support import now, virtually


@pytest.mark.parametrize(("overhead", "cores"), [(1e-5, 1), (0.2, 4)])
async def test_metg_is_twice_a_fixed_overhead(overhead, cores):
    async def wall_time(work):
        return 100 * (work + overhead) / cores

    found = await find_metg(wall_time, 100, cores)
    assert found.seconds == pytest.approx(2 * overhead)
    assert found.curve[0].efficiency == 0 < 0.5 < found.curve[-1].efficiency


@pytest.mark.parametrize(("slowness", "metg"), [(1.25, 8 / 3), (2.5, None)])
async def test_metg_lies_between_two_points_or_is_never_reached(slowness, metg):
    async def wall_time(work):
        return 1 + slowness * work

    assert (await find_metg(wall_time, 1)).seconds == pytest.approx(metg)


@pytest.fixture
def virtual_clock(monkeypatch):
    monkeypatch.setattr("asyncflow.bench.rates.perf_counter", now)
    monkeypatch.setattr("asyncflow.bench.rates._TIMER_ERROR", 0)  # Polling would stop this clock.


def test_a_stall_counts_against_every_run_that_was_due_in_it(virtual_clock):
    stalls = [3.5]

    async def run():
        asyncio.get_running_loop().now += stalls.pop() if stalls else 0

    assert virtually(offer(run, rate=1, count=6)) == [3.5, 2.5, 1.5, 0.5, 0, 0]


@pytest.mark.parametrize(("backlog", "sent"), [(100, 8), (3, 3)])
def test_arrivals_wait_for_no_run_but_stop_at_the_backlog(backlog, sent, virtual_clock):
    starts = []

    async def run():
        starts.append(now())
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        loop.call_later(60, ended.set)
        await ended.wait()

    assert virtually(offer(run, rate=2, count=8, backlog=backlog)) == [60] * sent
    assert starts == [number / 2 for number in range(sent)]


def test_latency_takes_off_where_it_stays_high():
    assert takeoff({10: 0.1, 20: 0.9, 40: 0.12, 80: 0.8, 160: 5}, alone=0.1) == 80
    assert takeoff({10: 0.1, 20: 0.2}, alone=0.1) is None
    assert takeoff({10: 1, 20: 2}, alone=0.1) == 10


def block(key, values, floor=5):
    return {key: sorted(values)[2], "repetitions": {key: values}, "floor": {key: floor}}


@pytest.mark.parametrize(
    ("key", "values", "floor", "is_regression"),
    [
        ("hop_p50_us", [20, 21, 22, 23, 24], 5, True),
        ("hop_p50_us", [20, 21, 22, 23, 24], 10, False),  # The machine is slower.
        ("hop_p50_us", [10, 10, 22, 23, 24], 5, False),  # Some repetitions were disturbed.
        ("hop_p50_us", [13, 13, 13, 13, 13], 2, False),  # It is sure, but small.
        ("hop_p50_us", [5, 5, 5, 5, 5], 5, False),
        ("tasks_per_second", [5, 5, 5, 5, 5], 5, True),
        ("tasks_per_second", [5, 5, 5, 5, 5], 2.5, False),
        ("tasks_per_second", [20, 21, 22, 23, 24], 5, False),
    ],
)
def test_a_regression_is_large_steady_and_the_engine_s_own(key, values, floor, is_regression):
    (change,) = compare(block(key, [10, 11, 11, 12, 12]), block(key, values, floor))
    assert change.is_regression == is_regression


def test_rates_are_compared_below_the_old_takeoff():
    def report(latency, takeoff_rate):
        rates = [{"rate": rate} | block("p50_us", [latency] * 5) for rate in (100, 200)]
        return {"repetitions": {}, "rates": rates, "takeoff_rate": takeoff_rate}

    (change,) = compare(report(10, 200), report(9000, 100))
    assert (change.figure, change.is_regression) == ("at 100/s, p50", True)
