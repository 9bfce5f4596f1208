"""Sending e-mail over SMTP, set up as in Airflow."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from unicodedata import normalize

from asyncflow.core.errors import AirflowFailException, AirflowNotFoundException, AsyncflowError
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import block_on, call, to_thread
from asyncflow.runtime.configuration import (
    import_setting,
    option,
    option_in_environment,
    serves_airflow,
)
from asyncflow.runtime.connections import Connection
from asyncflow.runtime.log import task_logger
from asyncflow.runtime.secrets import mask_secret

if TYPE_CHECKING:
    from email.message import Message

Addresses = str | Iterable[str] | None
DEFAULT_CONNECTION = "smtp_default"
_DEFAULT_SENDER = "airflow@example.com"
_STARTTLS_PORTS = (25, 587, 2525)
_ADDRESS = r"[^\s@<>]+(@[^\s@<>]+)?"  # With no domain, it is a mailbox on the server.
_ADDRESS_HEADERS = ("from", "sender", "to", "cc", "reply-to", "disposition-notification-to")
_FOR_BACKENDS: dict[str, Any] = {
    "files": None,
    "dryrun": False,
    "cc": None,
    "bcc": None,
    "mime_subtype": "mixed",
    "mime_charset": "utf-8",
    "conn_id": None,
    "custom_headers": None,
}


class NoMailServer(AirflowFailException):
    pass


class _Server(NamedTuple):
    host: str
    port: int
    implicit_tls: bool
    starttls: bool
    verify: bool
    user: str | None
    password: str | None
    sender: str
    timeout: float


def _setting(name: str, section: str = "SMTP") -> str | None:
    read = option if serves_airflow() else option_in_environment
    return read(section.lower(), name.lower()) or None


def _is_true(value: object) -> bool:
    return str(value).strip().lower() in ("true", "t", "1", "yes")


def _is_only_the_default(host: str) -> bool:
    """Whether the host is just the default, which every generated airflow.cfg has."""
    return host == "localhost" and not option_in_environment("smtp", "smtp_host")


def _sender(of_connection: str | None) -> str:
    of_smtp, backend = _setting("SMTP_MAIL_FROM") or _DEFAULT_SENDER, current_try.get()
    if backend and backend.run.dag.dialect.smtp_sender_comes_first and of_smtp != _DEFAULT_SENDER:
        return of_smtp
    return of_connection or _setting("FROM_EMAIL", "EMAIL") or of_smtp


def _server(conn_id: str | None) -> _Server:
    """Airflow 2 takes the server from its settings, and Airflow 3 from the connection."""
    try:
        connection = Connection.get(
            conn_id or _setting("EMAIL_CONN_ID", "EMAIL") or DEFAULT_CONNECTION
        )
    except AirflowNotFoundException:
        if conn_id not in (None, DEFAULT_CONNECTION):
            raise
        connection = Connection()
    extra = connection.extra_dejson
    host = _setting("SMTP_HOST")
    if connection.host and (conn_id or not host or _is_only_the_default(host)):
        host = connection.host
        implicit_tls = (
            not _is_true(extra.get("disable_ssl")) and connection.port not in _STARTTLS_PORTS
        )
        starttls = not _is_true(extra.get("disable_tls"))
        port = connection.port or (465 if implicit_tls else 587)
    elif host:
        implicit_tls = _is_true(_setting("SMTP_SSL"))
        starttls = _is_true(_setting("SMTP_STARTTLS") or True)
        port = int(_setting("SMTP_PORT") or 25)
    else:
        raise NoMailServer(
            "No mail server is set. Set AIRFLOW__SMTP__SMTP_HOST and AIRFLOW__SMTP__SMTP_PORT, or "
            f"the Connection `{DEFAULT_CONNECTION}`."
        )
    password = connection.password or _setting("SMTP_PASSWORD")
    mask_secret(password)
    return _Server(
        host,
        port,
        implicit_tls,
        starttls and not implicit_tls,
        verify=(extra.get("ssl_context") or _setting("SSL_CONTEXT", "EMAIL")) != "none",
        user=connection.login or _setting("SMTP_USER"),
        password=password,
        sender=_sender(extra.get("from_email")),
        timeout=float(extra.get("timeout") or _setting("SMTP_TIMEOUT") or 30),
    )


def _addresses(given: Addresses) -> list[tuple[str, str]]:
    """Pairs of name and address. Commas and semicolons separate them."""
    from email.utils import getaddresses

    found = []
    for text in [given] if isinstance(given, str) else given or ():
        refusal = AirflowFailException(f"{text!r} is not a list of e-mail addresses.")
        if not isinstance(text, str):
            raise refusal
        # A line may break beside a separator, and nowhere else.
        line = ", ".join(filter(None, map(str.strip, re.split("[,;]", text))))
        pairs = getaddresses([line]) if line else []
        if not line.isprintable() or not all(re.fullmatch(_ADDRESS, a) for _, a in pairs):
            raise refusal
        # The parser would take "John Doe" for the mailbox John.
        if not all("@" in a or a in line.split(", ") or f"<{a}>" in line for _, a in pairs):
            raise refusal
        found += [(name, _in_ascii(address)) for name, address in pairs]
    return found


def _in_ascii(address: str) -> str:
    if address.isascii():
        return address
    mailbox, _, domain = address.partition("@")
    with suppress(UnicodeError):
        encoded = domain.encode("idna")
        # Python's codec would turn straße.de into strasse.de, which is another domain.
        if mailbox.isascii() and encoded.decode("idna").lower() == normalize("NFC", domain).lower():
            return f"{mailbox}@{encoded.decode()}"
    raise AirflowFailException(
        f"{address!r} cannot be used: the part before the @ must be ASCII, and the domain may "
        "need its xn-- form."
    )


def _header_text(text: object) -> Any:
    """On one line, and encoded if a reader could take any of it for an encoded word."""
    from email.header import Header

    line = " ".join(str(text).split())
    return Header(
        line, "us-ascii" if line.isascii() and line.isprintable() and "=?" not in line else "utf-8"
    )


def build_mime_message(
    mail_from: str | None,
    to: Addresses,
    subject: str,
    html_content: str,
    files: Iterable[str | os.PathLike[str]] | None = None,
    cc: Addresses = None,
    bcc: Addresses = None,
    mime_subtype: str = "mixed",
    mime_charset: str = "utf-8",
    custom_headers: Mapping[str, Any] | None = None,
) -> tuple[Message, list[str]]:
    """The message, and all who are to get it."""
    from email.mime.application import MIMEApplication
    from email.mime.multipart import MIMEMultipart
    from email.mime.text import MIMEText
    from email.utils import formataddr, formatdate, make_msgid

    people = {"From": _addresses(mail_from), "To": _addresses(to), "Cc": _addresses(cc)}
    recipients = [address for _, address in (*people["To"], *people["Cc"], *_addresses(bcc))]
    message = MIMEMultipart(mime_subtype)
    message["Subject"] = _header_text(subject)
    message["Date"] = formatdate(localtime=True)
    sender = people["From"][0][1] if people["From"] else "localhost"
    message["Message-ID"] = make_msgid(domain=sender.rpartition("@")[2])
    for name, pairs in people.items():
        if pairs:
            message[name] = ", ".join(map(formataddr, pairs))
    for name, value in (custom_headers or {}).items():
        if not re.fullmatch(r"[!-9;-~]+", name):
            raise AirflowFailException(f"{name!r} is not the name of a header.")
        del message[name]
        if name.lower() in _ADDRESS_HEADERS and not str(value).isascii():
            message[name] = ", ".join(map(formataddr, _addresses(value)))  # Encodes only the names.
        else:
            message[name] = _header_text(value)
    message.attach(MIMEText(html_content, "html", mime_charset))
    for path in [files] if isinstance(files, str) else files or ():
        with open(path, "rb") as file:
            part = MIMEApplication(file.read())
        filename = " ".join(os.path.basename(path).split())
        part.add_header("Content-Disposition", "attachment", filename=filename)
        if filename.isascii():  # The HTML can then show it as `cid:NAME`.
            part["Content-ID"] = f"<{filename}>"
        message.attach(part)
    return message, recipients


async def send_email_async(
    to: Addresses,
    subject: str,
    html_content: str,
    files: Iterable[str | os.PathLike[str]] | None = None,
    dryrun: bool = False,
    cc: Addresses = None,
    bcc: Addresses = None,
    mime_subtype: str = "mixed",
    mime_charset: str = "utf-8",
    conn_id: str | None = None,
    custom_headers: Mapping[str, Any] | None = None,
    from_email: str | None = None,
) -> None:
    """`send_email`, for `async def` code."""
    import aiosmtplib

    server = await to_thread(lambda: _server(conn_id))
    sender = from_email or server.sender
    parts = to, subject, html_content, files, cc, bcc, mime_subtype, mime_charset, custom_headers
    message, recipients = await to_thread(lambda: build_mime_message(sender, *parts))
    if not recipients:
        raise AirflowFailException("The e-mail has no recipient.")
    content = await to_thread(message.as_bytes)
    if dryrun:
        return
    try:
        refused, _ = await aiosmtplib.send(
            content,
            sender=_addresses(sender)[0][1],
            recipients=recipients,
            hostname=server.host,
            port=server.port,
            username=server.user if server.password else None,
            password=server.password if server.user else None,
            use_tls=server.implicit_tls,
            start_tls=server.starttls,
            validate_certs=server.verify,
            timeout=server.timeout,
            local_hostname=os.uname().nodename,
        )
    except (aiosmtplib.SMTPException, OSError) as error:
        raise AsyncflowError(
            f"{server.host}:{server.port} did not take the e-mail: {error}"
        ) from None
    for address, response in refused.items():
        task_logger.warning("The server refused %s: %s", address, response.message)
    task_logger.info("Sent an e-mail to %s.", ", ".join(a for a in recipients if a not in refused))


def send_email(to: Addresses, subject: str, html_content: str, *args: Any, **kwargs: Any) -> None:
    """`send_email_async` for plain functions."""
    block_on(send_email_async(to, subject, html_content, *args, **kwargs))


async def send_by_backend_async(
    to: Addresses, subject: str, html_content: str, *args: Any, **options: Any
) -> None:
    """Send through the project's `email_backend`, or by SMTP if it has none."""
    path = _setting("EMAIL_BACKEND", "EMAIL") if serves_airflow() else None
    if not path or path.endswith("airflow.utils.email.send_email_smtp"):
        return await send_email_async(to, subject, html_content, *args, **options)
    given = options | dict(zip(_FOR_BACKENDS, args, strict=False))
    usual = {
        "conn_id": _setting("EMAIL_CONN_ID", "EMAIL") or DEFAULT_CONNECTION,
        "from_email": _setting("FROM_EMAIL", "EMAIL"),
    }
    keywords = _FOR_BACKENDS | usual | {k: v for k, v in given.items() if v is not None}
    recipients = ", ".join(address for _, address in _addresses(to))
    backend = await to_thread(lambda: import_setting(path))
    await call(backend, recipients, subject, html_content, **keywords)
    return None


def send_by_backend(
    to: Addresses, subject: str, html_content: str, *args: Any, **kwargs: Any
) -> None:
    block_on(send_by_backend_async(to, subject, html_content, *args, **kwargs))
