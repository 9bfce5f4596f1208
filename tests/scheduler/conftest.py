import time
from datetime import UTC, datetime

import pytest


class WallClock:
    """It stands still until it is set."""

    def set(self, moment):
        self.now = datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp()


@pytest.fixture
def wall(monkeypatch):
    clock = WallClock()
    clock.set("2025-01-10T12:00")
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock
