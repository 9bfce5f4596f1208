"""What a paused try waits for, in a form that another engine can go on from."""

from __future__ import annotations

import math
from contextlib import suppress
from importlib import import_module

from asyncflow.core.copying import copy_for_use
from asyncflow.core.errors import TaskDeferralError, UnserializableValue
from asyncflow.runtime.environment import file_environment
from asyncflow.runtime.log import task_logger
from asyncflow.runtime.secrets import mask_secret, searchable_text, secrets_within
from asyncflow.runtime.waiting import BaseTrigger, Pause, PokeAgain, TaskDeferred
from asyncflow.store.codec import classes
from asyncflow.store.rows import Wait
from asyncflow.store.store import Store


def as_stored(store: Store, pauses: int, pause: Pause, now: float) -> Wait | None:
    if isinstance(pause, PokeAgain):
        has_deadline = pause.is_portable and pause.seconds < math.inf
        return Wait(pauses, now + pause.seconds if has_deadline else None, pause.afresh)
    if not isinstance(pause, TaskDeferred):
        return None
    try:
        path, arguments = pause.trigger.serialize()
        module, _, name = path.rpartition(".")
        own = (kind for kind in type(pause.trigger).__mro__ if kind.__name__ == name)
        tag = next(map(classes.tag_of, own), f"{module}:{name}")
        parts = [tag, arguments, pause.method_name, pause.kwargs]
        # By the time that it resumes, a password may have been changed, and so be unknown.
        texts = searchable_text(parts).encode(errors="replace")
        data, _ = store.codec.encode([*parts, sorted(secrets_within(texts))], is_secret=True)
    except (NotImplementedError, UnserializableValue) as error:
        task_logger.warning(
            "This wait cannot be stored, so a restart would interrupt it: %s", error
        )
        return None
    due = None if pause.timeout is None else now + pause.timeout.total_seconds()
    return Wait(pauses - 1, due, trigger=data)


def as_deferral(store: Store, wait: Wait, now: float) -> TaskDeferred:
    parts = copy_for_use(store.codec.decode_list(wait.trigger or b""))
    tag, arguments, method_name, kwargs, *secrets = parts  # Format 1 has no secrets.
    mask_secret(secrets)
    if classes.loaded(tag) is None:
        with suppress(ImportError):  # Operators often import their triggers only as they defer.
            (own.module if (own := file_environment()) else import_module)(tag.partition(":")[0])
    kind = classes.loaded(tag)
    if kind is None or not issubclass(kind, BaseTrigger):
        raise TaskDeferralError(f"Its stored trigger `{tag}` is no trigger that can be found.")
    timeout = None if wait.due is None else max(wait.due - now, 0)
    return TaskDeferred(
        trigger=kind(**arguments), method_name=method_name, kwargs=kwargs, timeout=timeout
    )
