import asyncio
import logging
import os
import random
import tempfile
import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import psycopg
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

from asyncflow.engine.state import mapping
from asyncflow.engine.stored import parking
from tests.stateful import faults, invariants
from tests.stateful.operations import Start, batches
from tests.stateful.sketches import LONGEST_LIST, sketches
from tests.stateful.stage import Stage
from tests.store.refusing import refuse
from tests.support import LOOPS

MINUTES = float(os.environ.get("STATEFUL_MINUTES", 0))
SEED = os.environ.get("STATEFUL_SEED")
QUICK_SEED = 1
"""Hypothesis's own `derandomize` would play other games after each edit of this file."""
COMMON = settings(
    derandomize=False,
    max_examples=10,  # For each seed. Past ten, Hypothesis mostly varies earlier games.
    database=None,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
# Shrinking takes minutes, so only the long mode does it.
QUICK = settings(COMMON, stateful_step_count=15, phases=[Phase.generate])
LONG = settings(COMMON, stateful_step_count=30, phases=[Phase.generate, Phase.shrink])


class Machine(RuleBasedStateMachine):
    def __init__(self, database, loop_factory, caplog, on_failure):
        super().__init__()
        self._exits = ExitStack()
        folder = Path(self._exits.enter_context(tempfile.TemporaryDirectory()))
        self._runner = self._exits.enter_context(asyncio.Runner(loop_factory=loop_factory))
        self._stores = {"SQLite": folder / "state.db", "PostgreSQL": database}
        self._caplog, self._on_failure, self._played = caplog, on_failure, []
        self._is_sound = False
        caplog.clear()
        with psycopg.connect(database, autocommit=True) as db:
            db.execute("DROP SCHEMA IF EXISTS asyncflow CASCADE")
        for store in self._stores.values():
            refuse(store, "tries", "xcoms")

    def _run(self, coroutine):
        self._is_sound = False
        try:
            self._runner.run(coroutine)
            has_had_faults = any(each.is_fault for batch in self._played for each in batch)
            errors = [
                each
                for each in self._caplog.records
                if each.levelno >= logging.ERROR
                and not (
                    has_had_faults and any(words in each.getMessage() for words in faults.LOGGED)
                )
            ]
            assert not errors, self._caplog.text
        except Exception as error:
            self._on_failure(error, "\n".join(map(repr, [*self.stage.sketches, *self._played])))
            raise
        self._is_sound = True

    def _close(self, world):
        if self._is_sound:
            self._run(world.close())
        else:
            with suppress(Exception):  # It would hide the failure that led to it.
                self._runner.run(world.close())

    def play(self, operations):
        self._played.append(operations)
        self._run(invariants.step(self.stage, operations))

    @initialize(first=sketches("first"), second=st.none() | sketches("second"))
    def begin(self, first, second):
        self.stage = Stage([first, second] if second else [first], self._stores)
        for world in self.stage.worlds:
            self._exits.callback(self._close, world)
            self._run(world.open())
        self.play([Start("first", self.stage.new_id(), (0,))])

    # With a rule for each operation, Hypothesis would leave most of them out of each game.
    @rule(data=st.data())
    def step(self, data):
        self.play(data.draw(batches(self.stage)))

    def teardown(self):
        with self._exits:
            if self._is_sound:
                self._run(invariants.finale(self.stage))


@pytest.fixture
def play_games(database, request, caplog, capsys, monkeypatch):
    monkeypatch.setattr(mapping, "ARCHIVED_FROM", LONGEST_LIST)
    monkeypatch.setattr(parking, "QUIET", 0)
    monkeypatch.setattr(
        parking.Parking, "keep_up", lambda self: asyncio.sleep(0)
    )  # `Park` does it.
    failures = []

    def on_failure(error, game):
        if MINUTES and not failures:
            with capsys.disabled():
                print(f"\n{error}\n{game}\nShrinking this, which may take minutes.", flush=True)
        failures.append((error, game))

    def play_games(settings, number):
        def new_machine():
            return Machine(database, LOOPS[request.config.getoption("loop")], caplog, on_failure)

        try:
            run_state_machine_as_test(seed(number)(new_machine), settings=settings)
        except Flaky:
            if not failures:
                raise
            # A race need not come again, and Hypothesis then reports only that it did not.
            error, game = failures[-1]
            error.add_note(f"It does not fail every time. The game:\n{game}")
            raise error from None

    return play_games


@pytest.mark.skipif(bool(MINUTES), reason="The long mode runs instead.")
@pytest.mark.timeout(300)
def test_random_operations(play_games):
    play_games(QUICK, int(SEED or QUICK_SEED))


@pytest.mark.skipif(not MINUTES, reason="STATEFUL_MINUTES is not set.")
@pytest.mark.timeout(0)
def test_random_operations_at_length(play_games, capsys):
    deadline = time.monotonic() + MINUTES * 60
    for number in count(int(SEED or random.randrange(10**9))):
        with capsys.disabled():
            print(f"\nSTATEFUL_SEED={number}", end=" ", flush=True)
        play_games(LONG, number)
        if time.monotonic() > deadline:
            break
