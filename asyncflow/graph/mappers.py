"""From the key of an asset's partition to the keys of the runs that it counts towards."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta, tzinfo
from typing import Any, ClassVar

from asyncflow.core.dates import zone_named
from asyncflow.core.errors import ArgumentError
from asyncflow.graph import windows
from asyncflow.graph.windows import MinimumCount, WaitForAll, Window

KEY_FORMAT = "%Y-%m-%dT%H:%M:%S"
_MOST_KEYS = 1000


class PartitionMapper:
    """Subclass it and write `to_downstream`, which raises for a key that it does not take."""

    expected_decoded_type: ClassVar[type] = str
    max_downstream_keys: int | None = None

    def __init__(self, *, max_downstream_keys: int | None = None) -> None:
        if max_downstream_keys is not None and max_downstream_keys < 1:
            raise ArgumentError("`max_downstream_keys` must be 1 or more.")
        self.max_downstream_keys = max_downstream_keys

    def to_downstream(self, key: str) -> str | Iterable[str]:
        raise NotImplementedError(f"{type(self).__name__} must define `to_downstream`.")

    def decode_downstream(self, downstream_key: str) -> Any:
        """The key, parsed into the value that a `Window` takes."""
        return downstream_key

    def encode_upstream(self, decoded: Any) -> str:
        """The key of one of a window's members."""
        return str(decoded)

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        return None

    def carry_partition_date(self, source_partition_date: datetime | None) -> datetime | None:
        """The run's partition date, for when its key does not give one."""
        return None

    def is_complete(self, downstream_key: str, arrived: Collection[str]) -> bool:
        return True


def keys_from(mapper: PartitionMapper, key: str) -> list[str]:
    mapped = mapper.to_downstream(key)
    keys = [mapped] if isinstance(mapped, str) else list(mapped)
    if len(keys) > (most := mapper.max_downstream_keys or _MOST_KEYS):
        raise ArgumentError(f"It gives {len(keys)} keys, and `max_downstream_keys` is {most}.")
    return keys


def _only_key(mapper: PartitionMapper, key: str) -> str:
    if not isinstance(mapped := mapper.to_downstream(key), str):
        raise ArgumentError(f"A {type(mapper).__name__} gives several keys, where one is needed.")
    return mapped


class IdentityMapper(PartitionMapper):
    def to_downstream(self, key: str) -> str:
        return key

    def carry_partition_date(self, source_partition_date: datetime | None) -> datetime | None:
        return source_partition_date


class AllowedKeyMapper(PartitionMapper):
    def __init__(self, allowed_keys: Collection[str], **options: Any) -> None:
        super().__init__(**options)
        self.allowed_keys = allowed_keys

    def to_downstream(self, key: str) -> str:
        if key not in self.allowed_keys:
            raise ArgumentError(f"It is none of {self.allowed_keys}.")
        return key


class FixedKeyMapper(PartitionMapper):
    def __init__(self, downstream_key: str, **options: Any) -> None:
        super().__init__(**options)
        self.downstream_key = downstream_key

    def to_downstream(self, key: str) -> str:
        return self.downstream_key


class ChainMapper(PartitionMapper):
    """Each mapper takes what the one before it gave."""

    def __init__(self, first: PartitionMapper, /, *rest: PartitionMapper, **options: Any) -> None:
        super().__init__(**options)
        self.mappers = [first, *rest]

    def to_downstream(self, key: str) -> str | list[str]:
        keys = [key]
        for mapper in self.mappers:
            keys = [new for old in keys for new in keys_from(mapper, old)]
        return keys[0] if len(keys) == 1 else keys

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        return self.mappers[-1].to_partition_date(downstream_key)


class ProductMapper(PartitionMapper):
    """For a key of several parts, with a mapper for each."""

    def __init__(self, *mappers: PartitionMapper, delimiter: str = "|", **options: Any) -> None:
        super().__init__(**options)
        self.mappers, self.delimiter = mappers, delimiter

    def _parts(self, key: str) -> Iterable[tuple[PartitionMapper, str]]:
        if len(parts := key.split(self.delimiter)) != len(self.mappers):
            raise ArgumentError(f"It has {len(parts)} parts, for {len(self.mappers)} mappers.")
        return zip(self.mappers, parts, strict=True)

    def to_downstream(self, key: str) -> str:
        return self.delimiter.join(_only_key(*pair) for pair in self._parts(key))

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        dates = [mapper.to_partition_date(part) for mapper, part in self._parts(downstream_key)]
        known = [date for date in dates if date]
        return known[0] if len(known) == 1 else None


class _StartOf(PartitionMapper):
    """From a moment to the period that it lies in, by the clock of a time zone."""

    expected_decoded_type = datetime
    default_output_format: ClassVar[str]
    _floor: ClassVar[dict[str, Any]] = {"hour": 0}

    def __init__(
        self,
        *,
        timezone: str | tzinfo = "UTC",
        input_format: str = KEY_FORMAT,
        output_format: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.zone = zone_named(timezone)
        self.input_format = input_format
        self.output_format = output_format or self.default_output_format

    def _local(self, moment: datetime) -> datetime:
        return moment.astimezone(self.zone) if moment.tzinfo else moment.replace(tzinfo=self.zone)

    def normalize(self, moment: datetime) -> datetime:
        return moment.replace(minute=0, second=0, microsecond=0, **self._floor)

    def format(self, moment: datetime) -> str:
        quarter = str((moment.month + 2) // 3)
        return moment.strftime(self.output_format.replace("{quarter}", quarter))

    def to_downstream(self, key: str) -> str:
        return self.format(self.normalize(self._local(datetime.strptime(key, self.input_format))))

    def decode_downstream(self, downstream_key: str) -> datetime:
        """`strptime` cannot parse a quarter, or a week beside a date, so other codes stand in."""
        pattern = self.output_format.replace("{quarter}", "%m")
        if "%d" in pattern:
            pattern = re.sub("%[VUW]", "%f", pattern)
        moment = datetime.strptime(downstream_key, pattern).replace(microsecond=0)
        is_quarter = "{quarter}" in self.output_format
        return moment.replace(month=moment.month * 3 - 2) if is_quarter else moment

    def encode_upstream(self, decoded: datetime) -> str:
        return self._local(decoded).strftime(self.input_format)

    def to_partition_date(self, downstream_key: str) -> datetime:
        return self._local(self.normalize(self.decode_downstream(downstream_key)))


class StartOfHourMapper(_StartOf):
    default_output_format, _floor = "%Y-%m-%dT%H", {}


class StartOfDayMapper(_StartOf):
    default_output_format = "%Y-%m-%d"


class StartOfWeekMapper(_StartOf):
    default_output_format = "%Y-%m-%d (W%V)"

    def normalize(self, moment: datetime) -> datetime:
        return super().normalize(moment - timedelta(days=moment.weekday()))


class StartOfMonthMapper(_StartOf):
    default_output_format, _floor = "%Y-%m", {"day": 1, "hour": 0}


class StartOfQuarterMapper(StartOfMonthMapper):
    default_output_format = "%Y-Q{quarter}"

    def normalize(self, moment: datetime) -> datetime:
        return super().normalize(moment).replace(month=moment.month - (moment.month - 1) % 3)


class StartOfYearMapper(_StartOf):
    default_output_format, _floor = "%Y", {"month": 1, "day": 1, "hour": 0}


class RollupMapper(PartitionMapper):
    """Many to one: the run waits for the keys of its window."""

    def __init__(
        self,
        *,
        upstream_mapper: PartitionMapper,
        window: Window,
        wait_policy: WaitForAll | MinimumCount | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if upstream_mapper.expected_decoded_type is not window.expected_decoded_type:
            kinds = type(window).__name__, type(upstream_mapper).__name__
            raise ArgumentError("A {} cannot span the keys of a {}.".format(*kinds))
        self.upstream_mapper, self.window = upstream_mapper, window
        self.wait_policy = wait_policy or WaitForAll()

    def to_downstream(self, key: str) -> str | Iterable[str]:
        return self.upstream_mapper.to_downstream(key)

    def to_upstream(self, downstream_key: str) -> frozenset[str]:
        members = self.window.to_upstream(self.upstream_mapper.decode_downstream(downstream_key))
        return frozenset(map(self.upstream_mapper.encode_upstream, members))

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        return self.upstream_mapper.to_partition_date(downstream_key)

    def is_complete(self, downstream_key: str, arrived: Collection[str]) -> bool:
        expected = self.to_upstream(downstream_key)
        return self.wait_policy.is_satisfied(len(expected.intersection(arrived)), len(expected))


_FOR_MEMBERS: dict[type[Window], type[PartitionMapper]] = {
    windows.DayWindow: StartOfHourMapper,
    windows.WeekWindow: StartOfDayMapper,
    windows.MonthWindow: StartOfDayMapper,
    windows.QuarterWindow: StartOfMonthMapper,
    windows.YearWindow: StartOfMonthMapper,
}


class FanOutMapper(PartitionMapper):
    """One to many: a run for each member of the window, named by `downstream_mapper`."""

    def __init__(
        self,
        *,
        upstream_mapper: PartitionMapper,
        window: Window,
        downstream_mapper: PartitionMapper | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not downstream_mapper and type(window) not in _FOR_MEMBERS:
            raise ArgumentError(f"With a {type(window).__name__}, give a `downstream_mapper`.")
        self.upstream_mapper, self.window = upstream_mapper, window
        self.downstream_mapper = downstream_mapper or _FOR_MEMBERS[type(window)]()

    def to_downstream(self, key: str) -> list[str]:
        whole = self.upstream_mapper.decode_downstream(_only_key(self.upstream_mapper, key))
        name = getattr(self.downstream_mapper, "format", _as_key)
        return [name(member) for member in self.window.to_upstream(whole)]

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        return self.downstream_mapper.to_partition_date(downstream_key)


def _as_key(member: object) -> str:
    return member.isoformat() if isinstance(member, datetime) else str(member)
