"""Values of the shapes that people pass between tasks."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from pydantic import BaseModel


class Line(BaseModel):
    sku: str
    quantity: int
    price: float


class Order(BaseModel):
    id: int
    customer: str
    lines: list[Line]


@dataclass
class Payment:
    due: date
    amount: Decimal
    reference: str


LINES = [Line(sku=f"s{n}", quantity=n, price=n / 2) for n in range(10)]
ORDER = Order(id=1, customer="c", lines=LINES)
ROWS = [{"id": n, "name": f"n{n}", "value": n / 2} for n in range(1000)]
PAYMENTS = [Payment(date(2024, 3, n + 1), Decimal(n) / 4, f"r{n}") for n in range(10)]
VECTORS = [[n / (row + 1) for n in range(384)] for row in range(8)]
MESSAGES = [
    message
    for n in range(7)
    for message in (
        {"role": "user", "content": f"question {n} " * 20},
        {"role": "assistant", "content": None, "tool_calls": [{"id": n, "input": {"q": "it"}}]},
        {"role": "tool", "content": f"answer {n} " * 50},
    )
]
