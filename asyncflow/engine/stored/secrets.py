"""Storing the secrets that a run's tasks name or push, so that they stay masked after a restart."""

from contextlib import ExitStack

from asyncflow.core.errors import AsyncflowError
from asyncflow.engine.state.run import RunState
from asyncflow.engine.stored.journal import Owner, StoreJournal
from asyncflow.runtime.calls import without_blocking
from asyncflow.store import writes


def keep_secrets(
    journal: StoreJournal, run: RunState, texts: frozenset[str], is_sealed: bool
) -> None:
    """No commit is made meanwhile, as it might have a result that holds one of them."""

    async def write() -> None:
        try:
            data, _ = await without_blocking(encode, fallback=run.shared.io_threads.run)
        except AsyncflowError:  # There is no key, so only this engine knows them.
            run.info.has_unstored_secrets = True
        else:
            if run.bus.journal:
                journal.write(
                    writes.Rows(writes.SECRETS, [(run.bus.key, data)]), Owner(run.bus.key)
                )

    def encode() -> tuple[bytes, object]:
        return journal.store.codec.encode(sorted(texts), is_secret=is_sealed)

    (held := ExitStack()).enter_context(journal.batch())
    run.shared.in_background(write()).add_done_callback(lambda _: held.close())
