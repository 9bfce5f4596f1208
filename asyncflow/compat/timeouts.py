"""Airflow's `timeout`, a limit on a block of code."""

import time

from asyncflow.core.errors import AirflowTaskTimeout


class timeout:
    """Only the main thread gets signals, so a block is never interrupted. A late one fails."""

    def __init__(self, seconds: float = 1, error_message: str = "Timeout") -> None:
        self.seconds, self.error_message = seconds, error_message

    def __enter__(self) -> None:
        self._start = time.monotonic()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        is_late = 0 < self.seconds < time.monotonic() - self._start
        if is_late and (kind is None or issubclass(kind, Exception)):
            raise AirflowTaskTimeout(self.error_message)
