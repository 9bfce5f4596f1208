"""`email_on_failure` and `email_on_retry`."""

from __future__ import annotations

from collections import ChainMap
from contextvars import Context
from functools import partial
from html import escape
from pathlib import Path

from asyncflow.core.errors import AsyncflowError
from asyncflow.core.states import FAILED, UP_FOR_RETRY
from asyncflow.core.wording import describe
from asyncflow.engine.subscribers import logger
from asyncflow.engine.tries.backend import LocalBackend
from asyncflow.runtime.calls import to_thread
from asyncflow.runtime.configuration import option, serves_airflow
from asyncflow.runtime.log import task_logger
from asyncflow.runtime.mail import send_by_backend_async
from asyncflow.runtime.secrets import mask
from asyncflow.runtime.tracebacks import format_error

_LOG_CHARACTERS = 5000


def _from_template(backend: LocalBackend, setting: str) -> str | None:
    """`None` unless the project has such a file. As in Airflow, a missing one is passed over."""
    path = option("email", setting) if serves_airflow() else None
    if not (path and (file := Path(path).expanduser()).is_file()):
        return None
    from markupsafe import Markup

    run, record = backend.run, backend.record
    problem = mask(str(record.error or record.reason), run.secrets)
    known = {
        "exception": problem,
        "exception_html": Markup("<br>").join(problem.splitlines()),
        "try_number": record.number,
        "max_tries": backend.step.retries + backend.forgiven,
    }
    template = run.dag.templates.environment(False).from_string(file.read_text("utf-8-sig"))
    context = template.new_context(ChainMap(known, backend.context, template.globals), shared=True)  # type: ignore[arg-type]
    return mask("".join(template.root_render_func(context)), run.secrets)


async def send_alert(backend: LocalBackend) -> None:
    task, run, record = backend.own_task, backend.run, backend.record
    is_wanted = {FAILED: task.email_on_failure, UP_FOR_RETRY: task.email_on_retry}
    if not (task.email and is_wanted.get(record.state)):
        return
    storage = backend.storage
    entries = await storage.read(lambda: storage.whole_log(backend.log_source, record))
    traceback = [mask(format_error(record.error), run.secrets)] if record.error else []
    log = "\n".join([*(entry.text for entry in entries), *traceback])
    what = "" if record.state is FAILED else ", and will be retried"
    headline = f"{run.dag_id}.{backend.instance.name} failed on try {record.number}{what}"
    link = (ti := backend.context["ti"]).log_url
    # Mail filters look for Airflow's subject.
    usual = f"Airflow alert: {ti}" if run.dag.dialect.is_airflow else f"asyncflow alert: {headline}"
    body = (
        f"<h3>{escape(headline)}</h3><p>{escape(record.reason)}</p>"
        f"<p>Run: {escape(run.run_id)}</p><pre>{escape(log[-_LOG_CHARACTERS:])}</pre>"
    ) + (f'<p><a href="{escape(link)}">Open it</a></p>' if link.startswith("http") else "")
    try:
        subject = await to_thread(partial(_from_template, backend, "subject_template"))
        html = await to_thread(partial(_from_template, backend, "html_content_template"))
        await send_by_backend_async(task.email, subject or usual, html or body)
    except Exception as error:
        problem = mask(str(error) if isinstance(error, AsyncflowError) else describe(error))
        task_logger.warning("No alert was sent. %s", problem)
        # Outside the try too, as nobody has been told to read its log.
        Context().run(logger.warning, "No alert was sent that %s. %s", headline, problem)
