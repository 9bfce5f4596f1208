"""`email_on_failure` and `email_on_retry`."""

from __future__ import annotations

from contextvars import Context
from html import escape

from asyncflow.core.errors import AsyncflowError
from asyncflow.core.states import FAILED, UP_FOR_RETRY
from asyncflow.core.wording import describe
from asyncflow.engine.subscribers import logger
from asyncflow.engine.tries.backend import LocalBackend
from asyncflow.runtime.log import task_logger
from asyncflow.runtime.mail import send_email_async
from asyncflow.runtime.secrets import mask
from asyncflow.runtime.tracebacks import format_error

_LOG_CHARACTERS = 5000


async def send_alert(backend: LocalBackend) -> None:
    task, run, record = backend.step.task, backend.run, backend.record
    if not {FAILED: task.email_on_failure, UP_FOR_RETRY: task.email_on_retry}.get(record.state):
        return
    storage = backend.storage
    entries = await storage.read(lambda: storage.whole_log(backend.log_source, record))
    traceback = [mask(format_error(record.error), run.secrets)] if record.error else []
    log = "\n".join([*(entry.text for entry in entries), *traceback])
    what = "" if record.state is FAILED else ", and will be retried"
    headline = f"{run.dag_id}.{backend.instance.name} failed on try {record.number}{what}"
    body = (
        f"<h3>{escape(headline)}</h3><p>{escape(record.reason)}</p>"
        f"<p>Run: {escape(run.run_id)}</p><pre>{escape(log[-_LOG_CHARACTERS:])}</pre>"
    )
    try:
        await send_email_async(task.email, f"asyncflow alert: {headline}", body)
    except Exception as error:
        problem = mask(str(error) if isinstance(error, AsyncflowError) else describe(error))
        task_logger.warning("No alert was sent. %s", problem)
        # Outside the try too, as nobody has been told to read its log.
        Context().run(logger.warning, "No alert was sent that %s. %s", headline, problem)
