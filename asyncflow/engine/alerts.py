"""`email_on_failure` and `email_on_retry`."""

from __future__ import annotations

from contextvars import Context
from html import escape
from typing import TYPE_CHECKING

from asyncflow.core.errors import AsyncflowError
from asyncflow.core.states import FAILED, UP_FOR_RETRY
from asyncflow.core.wording import describe
from asyncflow.engine.records import InstanceRecord
from asyncflow.engine.subscribers import logger
from asyncflow.runtime.log import task_logger
from asyncflow.runtime.mail import send_email_async
from asyncflow.runtime.secrets import mask

if TYPE_CHECKING:
    from asyncflow.engine.attempt import Attempt

_LOG_CHARACTERS = 5000


async def send_alert(attempt: Attempt) -> None:
    task, run = attempt.instance.step.task, attempt.run
    if not {FAILED: task.email_on_failure, UP_FOR_RETRY: task.email_on_retry}.get(attempt.state):
        return
    record = InstanceRecord(attempt.instance)
    what = "" if attempt.state is FAILED else ", and will be retried"
    headline = f"{run.dag_id}.{record.name} failed on try {attempt.number}{what}"
    body = (
        f"<h3>{escape(headline)}</h3><p>{escape(attempt.reason)}</p>"
        f"<p>Run: {escape(run.run_id)}</p><pre>{escape(record.log[-_LOG_CHARACTERS:])}</pre>"
    )
    try:
        await send_email_async(task.email, f"asyncflow alert: {headline}", body)
    except Exception as error:
        problem = mask(str(error) if isinstance(error, AsyncflowError) else describe(error))
        task_logger.warning("No alert was sent. %s", problem)
        # Outside the try too, as nobody has been told to read its log.
        Context().run(logger.warning, "No alert was sent that %s. %s", headline, problem)
