"""Working through a large graph in a thread, without keeping the GIL from an event loop."""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def sharing_the_gil(items: Iterable[T]) -> Iterator[T]:
    """Releases the GIL now and then, or an event loop would wait 5 ms after each system call."""
    is_beside_a_loop = threading.current_thread() is not threading.main_thread()
    for count, item in enumerate(items, 1):
        yield item
        if is_beside_a_loop and not count % 128:
            time.sleep(1e-6)
