"""How far the callbacks for an end have got, so that another engine can go on with them."""

from msgspec import Struct


class Owed(Struct, frozen=True, eq=False):
    position: int = 0
    """That of the next, in their list."""
    calls: int = 0
    """How often that one has been called, and cut off."""
