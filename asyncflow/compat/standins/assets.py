"""Assets under Airflow's other spellings."""

from collections.abc import Mapping
from typing import Any

from asyncflow.compat.standins.dags import Airflow3DAG
from asyncflow.graph import assets, schedules
from asyncflow.graph.assets import Asset
from asyncflow.graph.timetables import Timetable
from asyncflow.operators.assets import AssetDecorator

asset = AssetDecorator(Airflow3DAG)


class Dataset(Asset):
    def __init__(
        self, uri: str | None = None, extra: Mapping[str, Any] | None = None, **more: Any
    ) -> None:
        super().__init__(uri=uri, extra=extra, group=more.pop("group", "dataset"), **more)


class AssetOrTimeSchedule(schedules.AssetOrTimeSchedule):
    @property
    def summary(self) -> str:
        return f"Asset or {self.timetable.summary}"


class DatasetOrTimeSchedule(AssetOrTimeSchedule):
    def __init__(self, *, timetable: Timetable, datasets: Any) -> None:
        super().__init__(timetable=timetable, assets=datasets)

    @property
    def summary(self) -> str:
        return f"Dataset or {self.timetable.summary}"


def Metadata(target: Asset | str, extra: Mapping[str, Any], alias: Any = None) -> assets.Metadata:
    return assets.Metadata(target, extra, alias)
