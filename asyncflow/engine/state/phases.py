"""Where a run is in its life in this engine, whose it is, and the legal moves of both."""

from enum import StrEnum, auto


class Phase(StrEnum):
    IDLE = auto()
    """Nothing of it runs here. It is new, is being restored, or is only followed."""
    DELAYED = auto()
    """It waits for its `start_at`."""
    QUEUED = auto()
    """It waits at the gate, or for room under `max_active_runs`."""
    RUNNING = auto()
    SUSPENDING = auto()
    """The engine is closing. Running tries may finish, and none starts."""
    ENDING = auto()
    """Its DAG's callback is running, or its last changes are on their way to the store."""
    ENDED = auto()
    """There is no more to wait for: it has ended, or is held."""
    SUSPENDED = auto()
    """The engine has closed, and left it in the store for another."""


class Ownership(StrEnum):
    OWNED = auto()
    """This engine runs it."""
    EDITED = auto()
    """This engine has taken it from the store for a moment, to change it without its code."""
    FOLLOWED = auto()
    """It is a copy of what the store has."""


IDLE, DELAYED, QUEUED, RUNNING, SUSPENDING, ENDING, ENDED, SUSPENDED = Phase
OWNED, EDITED, FOLLOWED = Ownership

MOVES: dict[str, set[str]] = {
    # A run goes back to idle when it is cleared, is read anew, or its engine loses its lease.
    IDLE: {IDLE, DELAYED, QUEUED, ENDING, ENDED, SUSPENDED},
    DELAYED: {IDLE, QUEUED, SUSPENDING, ENDING},
    QUEUED: {IDLE, RUNNING, SUSPENDING, ENDING},
    RUNNING: {IDLE, SUSPENDING, ENDING},
    SUSPENDING: {IDLE, ENDING},
    ENDING: {IDLE, ENDED, SUSPENDED},
    ENDED: {IDLE},
    SUSPENDED: {IDLE},
    OWNED: {FOLLOWED},
    EDITED: {FOLLOWED},
    FOLLOWED: {OWNED, EDITED},
}
GOING = frozenset({DELAYED, QUEUED, RUNNING, SUSPENDING})
