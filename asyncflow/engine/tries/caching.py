"""Looking a try up in the cache before it is made, and leaving its success there."""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import structs

from asyncflow.core.errors import ArgumentError
from asyncflow.core.fingerprints import Opaque, fingerprint, typed
from asyncflow.engine.control.cache import Entry, load_of
from asyncflow.engine.tries.keyed import key_of
from asyncflow.graph.ids import former_ids
from asyncflow.graph.outputs import RETURN_KEY
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.secrets import mask_secret, searchable_text

if TYPE_CHECKING:
    from asyncflow.engine.tries.attempt import Attempt
    from asyncflow.graph.cache import Cache
    from asyncflow.runtime.backend import Backend


_SURROGATE = re.compile("[\ud800-\udfff]")  # No store can write one.


def _digests(attempt: Attempt, key: Any) -> list[str]:
    """Under the task's id, and then under those that it may have had."""
    run, names = attempt.run, (attempt.step.name, *dict.fromkeys(former_ids(attempt.step.task)))
    try:
        whole = ((run.dag_id, name, run.tenant, typed(key)) for name in names)
        return [fingerprint(each, strict=True).hex() for each in whole]
    except Opaque as error:
        kind = type(error.args[0]).__name__
        raise ArgumentError(f"The key of its Cache must be plain data, and has a {kind}.") from None


async def look_up(attempt: Attempt, cache: Cache) -> bool:
    """On a hit the try only hands that on. Otherwise no equal one runs until it has ended."""

    async def find(keys: list[str]) -> Entry | None:
        for key in () if attempt.instance.was_cleared else keys:
            if entry := await attempt.storage.cache.get(key, attempt.load):
                return None if cache.ttl and entry.made + cache.ttl <= attempt.now() else entry
        return None

    digests = partial(_digests, attempt)
    keys = await without_blocking(
        key_of, attempt, cache.key, digests, True, fallback=attempt.off_loop
    )
    if isinstance(keys, BaseException):
        attempt.refusal = keys
        return False
    key = keys[0]
    if (entry := await find(keys)) is None:
        name = "its cache, for which an equal instance is running"
        await attempt.await_open_slots(attempt.shared.limits.keyed(("cache", key), name, 1))
        entry = await find([key])
    if entry is None or attempt.refusal:
        attempt.cache_key = key
        return False
    if entry.load != load_of(attempt.load):
        xcoms = await attempt.off_loop(partial(attempt.with_own_classes, entry.xcoms))
        entry = structs.replace(entry, xcoms=xcoms)
    attempt.record.reason = f"its result came from the cache, where {entry.source} left it"
    plain = {"executor": "", "timeout": None, "has_hooks": False, "on_loop": True}
    attempt.step = attempt.step.changed(bare=partial(_hand_on, entry), **plain)
    return True


async def _hand_on(entry: Entry, backend: Backend) -> Any:
    mask_secret(entry.secrets)
    for name, value in entry.xcoms.items():
        if name != RETURN_KEY:
            await without_blocking(backend.xcom_push, name, value)
    for task_ids, reason in entry.skips:
        backend.skip(task_ids, reason)
    if entry.outlet_events:
        backend.context["outlet_events"].load(entry.outlet_events)
    return entry.xcoms.get(RETURN_KEY)


def keep(attempt: Attempt, key: str, cache: Cache) -> None:
    record, source = attempt.record, f"`{attempt.instance.name}` of the run {attempt.run.run_id}"
    named = attempt.run.named_texts
    held = searchable_text(list(record.xcoms.values())) if named else ""
    secrets = [each for each in named if each in held and not _SURROGATE.search(each)]
    events = attempt.context["outlet_events"].dump(attempt.run.secrets) if attempt.updates else ""
    made = attempt.now(), source, dict(record.xcoms), list(record.skips), secrets, events
    entry = Entry(*made, load_of(attempt.load))
    attempt.storage.cache.put(key, entry, cache.ttl, dict(record.unsaved or ()), attempt.log_source)
