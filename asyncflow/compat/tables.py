"""The form of the tables that say what each `airflow.*` name is."""

Names = dict[str, str]
"""Maps a name to the module that has it, and to `:its_name_there` if that differs.

The module is ours, unless it begins with `airflow.`.
"""


def names_from(home: str, names: str = "", **renamed: str) -> Names:
    return dict.fromkeys(names.split(), home) | {
        new: f"{home}:{old}" for new, old in renamed.items()
    }


def merged(*tables: dict[str, Names]) -> dict[str, Names]:
    whole: dict[str, Names] = {}
    for table in tables:
        for module, names in table.items():
            whole[module] = whole.get(module, {}) | names
    return whole


def under_airflow(table: dict[str, Names]) -> dict[str, Names]:
    """Each key is the paths of one or more modules, without their `airflow.`."""
    return merged(
        *({f"airflow.{path}": names} for key, names in table.items() for path in key.split())
    )
