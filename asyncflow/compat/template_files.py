"""In Airflow a field that names a template file holds that file's text once its DAG has loaded.

Here the file is read as the field is rendered, so the text is put in only for those who look.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from asyncflow.graph.dag import DAG
from asyncflow.runtime.rendering import file_text


def resolve(dag: DAG) -> list[tuple[Any, str, Any, Any]]:
    """Returns each task and field that it has changed, with the old value and the new."""
    changes = []
    for task in (each for each in dag.tasks if each.template_ext):
        for name in vars(task).keys() & task.template_fields:
            if (
                isinstance(old := getattr(task, name), str | list)
                and (new := file_text(old, task)) != old
            ):
                setattr(task, name, new)
                changes.append((task, name, old, new[:]))
    return changes


@contextmanager
def resolved(dag: DAG) -> Iterator[None]:
    """Afterwards each field that was left alone names its file again."""
    changes = resolve(dag)
    yield
    for task, name, old, new in changes:
        if getattr(task, name) == new:
            setattr(task, name, old)
