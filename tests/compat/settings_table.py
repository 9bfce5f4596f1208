"""Print the table of docs/airflow-settings.md: python -m tests.compat.settings_table"""

from asyncflow.compat.settings import support
from asyncflow.compat.settings.defaults import recorded


def table():
    rows = ["| Section | Honoured | Unsupported | Without effect on results |", "| --- " * 4 + "|"]
    for section in sorted({*recorded(2), *recorded(3)}):
        honoured, refused, noted = (
            each.get(section, "").split()
            for each in (support.HONOURED, support.REFUSED, support.NOTED)
        )
        cells = [], [], []
        for key in sorted({*recorded(2).get(section, ()), *recorded(3).get(section, ())}):
            column = 0 if key in honoured else 1 if key in refused + noted else 2
            cells[column].append(f"**`{key}`**" if key in refused else f"`{key}`")
        rows.append(f"| `{section}` | {' | '.join(map(', '.join, cells))} |")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    print(table(), end="")
