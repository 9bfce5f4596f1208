"""Making instances of an ended run wait again, while the others keep their results."""

from __future__ import annotations

from collections.abc import Collection

from asyncflow.core.rules import BIT
from asyncflow.engine.flow import Flow
from asyncflow.engine.instance import Instance
from asyncflow.engine.mapping import Fan, Member


def clear(flow: Flow, instances: Collection[Instance]) -> None:
    """Every instance is made anew from the old one, and hears again of those that have ended."""
    cleared, old_ones = set(instances), flow.instances
    flow.reopen()
    for old, new in zip(old_ones, flow.instances, strict=True):
        for each in old.each():
            heir = new
            if isinstance(new, Fan) and each.map_index >= 0:
                heir = new.members[each.map_index] = Member(new, each.map_index)
            _inherit(heir, each, each in cleared)
    flow.begin()


def _inherit(heir: Instance, old: Instance, is_cleared: bool) -> None:
    heir.attempt, heir.try_number = old.attempt, old.try_number
    if is_cleared or old.state not in BIT:
        heir.cleared_at = heir.forgiven = old.try_number
        heir.flow.bus.publish(heir, None, "it was cleared")
    else:
        heir.state, heir.event, heir.cleared_at = old.state, old.event, old.cleared_at
