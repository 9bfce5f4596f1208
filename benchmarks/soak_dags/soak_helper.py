"""A project's own module, which the soak test edits."""

from dataclasses import dataclass

EDITION = 0


@dataclass
class Order:
    key: str
    size: int = 3


@dataclass
class Receipt:
    total: int
    edition: int = EDITION
