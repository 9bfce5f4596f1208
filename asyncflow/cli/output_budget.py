"""A bound on the lines shown live for each try, so that a flood cannot bury or slow a run."""

from collections import Counter

from asyncflow.engine.subscribers import TryOutput

LINES_PER_TRY = 10_000
LONGEST_LINE = 10_000


class OutputBudget:
    def __init__(self) -> None:
        self._shown: Counter[tuple[object, ...]] = Counter()

    def lines(self, output: TryOutput) -> list[str]:
        source = output[:-1]
        room = LINES_PER_TRY - self._shown[source]
        if room < 0:
            return []
        lines = output.entry.text.split("\n", room)
        self._shown[source] += len(lines)
        if len(lines) > room:
            lines[-1] = f"(this try's output past {LINES_PER_TRY:,} lines is not shown)"
        return [
            line if len(line) <= LONGEST_LINE else line[:LONGEST_LINE] + "..." for line in lines
        ]
