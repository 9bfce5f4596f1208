"""The classes by which Airflow's users tell a mapped task, which here may be of any class."""

from asyncflow.graph.task import Task
from asyncflow.operators import mapped


class _AnyMappedTask(type):
    def __instancecheck__(cls, task: object) -> bool:
        is_meant = cls is MappedOperator or not isinstance(task, mapped.MappedOperator)
        return isinstance(task, Task) and task.is_mapped and is_meant


class MappedOperator(mapped.MappedOperator, metaclass=_AnyMappedTask):
    pass


class DecoratedMappedOperator(MappedOperator):
    pass
