"""The ticks of a cron expression in a time zone, across daylight-saving changes.

Ticks are found on the wall clock and then placed in time. One that falls in a gap moves forward
by the size of the gap. One that occurs twice counts the second time, or both times if the
expression runs every hour.
"""

from copy import copy
from datetime import UTC, datetime, timedelta, tzinfo

PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
}
_DAY = timedelta(days=1)
_NEVER = datetime(9000, 1, 1)
_NOTHING = timedelta()
_INSTANT = timedelta(microseconds=1)


class Cron:
    def __init__(self, expression: str, timezone: tzinfo) -> None:
        from croniter import CroniterError, croniter

        self.expression = PRESETS.get(expression, expression)
        self.timezone = timezone
        try:
            self._ticks = croniter(
                self.expression, datetime(1970, 1, 1), max_years_between_matches=130
            )
            self._ticks.get_next()
        except CroniterError as error:
            raise ValueError(f"it is no cron expression or preset ({error}).") from None
        self._every_hour = self._ticks.expanded[1] == ["*"]

    def at_or_before(self, moment: datetime) -> datetime:
        return self.before(plain(moment) + _INSTANT)

    def at_or_after(self, moment: datetime) -> datetime:
        return self.after(plain(moment) - _INSTANT)

    def before(self, moment: datetime) -> datetime:
        return self._nearest(plain(moment), -1)

    def after(self, moment: datetime) -> datetime:
        return self._nearest(plain(moment), 1)

    def _nearest(self, moment: datetime, way: int) -> datetime:
        # Near a change of offset, wall-clock order is not time order. So look on either side.
        near, far = sorted(self._offset(moment + shift) for shift in (-_DAY, _DAY))[::way]
        wall = moment.replace(tzinfo=None, microsecond=0)
        ticks = copy(self._ticks)  # Parsing anew would take several times as long.
        ticks.set_current(wall + near + timedelta(seconds=way < 0), force=True)
        found: list[datetime] = []
        while True:
            try:
                tick: datetime = ticks.get_next(datetime) if way > 0 else ticks.get_prev(datetime)
            except ValueError:  # Its field of years has run out.
                tick = _NEVER if way > 0 else _NEVER.replace(year=1000)
            found += [at for at in self._instants(tick) if (at - moment) * way > _NOTHING]
            best = (min if way > 0 else max)(found, default=None)
            if best and (tick.replace(tzinfo=UTC) - far - best) * way >= _NOTHING:
                return best

    def _offset(self, moment: datetime) -> timedelta:
        return moment.astimezone(self.timezone).utcoffset() or timedelta()

    def _instants(self, wall: datetime) -> list[datetime]:
        naive = wall.replace(tzinfo=UTC)
        earlier, later = (naive - self._offset(naive + shift) for shift in (-_DAY, _DAY))
        real = [at for at in sorted({earlier, later}) if at + self._offset(at) == naive]
        if not real:
            return [earlier]
        return real if self._every_hour else real[-1:]


def plain(moment: datetime) -> datetime:
    """In UTC and as the standard type, whose arithmetic croniter and this module assume."""
    utc = moment.astimezone(UTC)
    return datetime.combine(utc.date(), utc.time(), UTC)
