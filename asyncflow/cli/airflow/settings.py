"""What the verbs of Variables, Connections and pools share."""

from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from asyncflow import compat
from asyncflow.cli import printing
from asyncflow.cli.finding import existing_store, store_location
from asyncflow.core.errors import AsyncflowError
from asyncflow.core.wording import listing
from asyncflow.store.store import Kind, Setting, Store


def stored(kind: Kind) -> dict[str, Setting]:
    with existing_store(None) as store:
        names = store.names(kind).items()
        return {name: Setting(store.get(kind, name) or "", text or None) for name, text in names}


def put(kind: Kind, settings: Mapping[str, Setting], if_it_exists: str | None = None) -> None:
    """`if_it_exists` is "fail" or "skip". Otherwise one is replaced, with its description."""
    if not all(name.strip() for name in settings):
        raise AsyncflowError(f"A {kind} needs a name.")
    with Store(store_location(None)) as store:
        known = store.names(kind) if if_it_exists in ("fail", "skip") else {}
        kept = [name for name in settings if name in known]
        if kept and if_it_exists == "fail":
            raise AsyncflowError(f"Nothing has changed, as there is a {kind} {listing(kept, 20)}.")
        new = {
            k: Setting(v.value, v.description or "") for k, v in settings.items() if k not in kept
        }
        store.put(kind, new)
    for verb, names in ("Set", list(new)), ("Kept", kept):
        if names:
            printing.say(f"{verb} the {kind}{'s' * (len(names) > 1)} {listing(names, 20)}.")


def delete(kind: Kind, name: str, *, must_exist: bool = True) -> None:
    with existing_store(None) as store:
        if must_exist and name not in store.names(kind):
            raise AsyncflowError(f"{store} has no {kind} `{name}`.")
        store.put(kind, {name: None})
    printing.say(f"Deleted the {kind} {name}.")


def use_task_lookups() -> None:
    """From here on, a lookup asks the secrets backend, then the environment, then the store."""
    from asyncflow.compat.folders import make_importable
    from asyncflow.compat.served import find_project
    from asyncflow.runtime.vault import outside_tasks
    from asyncflow.store.vault import StoredVault

    store = existing_store(None)
    compat.install()
    import_module("airflow")
    with suppress(AsyncflowError):  # A backend may be the project's own, if there is a project.
        make_importable(Path(find_project(store).folder))
    outside_tasks.set(StoredVault(store))
