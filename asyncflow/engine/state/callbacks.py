"""How far the callbacks for an end have got, so that another engine can go on with them."""

from msgspec import Struct


class Owed(Struct, frozen=True, eq=False, omit_defaults=True):
    """It outlasts a clear or a mark. Its fields are part of the stored format."""

    position: int = 0
    """That of the next, in their list."""
    calls: int = 0
    """How often that one has been called, and cut off."""
    failure: str = ""
    """Why its run has failed, or its task without a try. Otherwise the last try tells the end."""
    length: int = 0
    """That of the list, once one of it has been called."""


class UnderWay(Owed, frozen=True):
    """While this engine makes the call that it counts."""


class Inherited(Owed, frozen=True):
    """While the instance that a clear or a mark has replaced makes the call that it counts."""
