"""Sending an e-mail as a task."""

from collections.abc import Mapping, Sequence
from typing import Any

from asyncflow.operators.base import BaseAsyncOperator, by_dialect
from asyncflow.runtime.context import Context
from asyncflow.runtime.mail import Addresses, send_by_backend_async, send_email_async


class EmailOperator(BaseAsyncOperator):
    """Sends an e-mail."""

    template_fields: Sequence[str] = by_dialect(
        ("to", "cc", "bcc", "from_email", "subject", "html_content", "files")
    )
    template_fields_renderers = {"html_content": "html"}
    template_ext: Sequence[str] = (".html",)
    ui_color = "#e6faf9"

    def __init__(
        self,
        *,
        to: Addresses,
        subject: str,
        html_content: str,
        from_email: str | None = None,
        files: Sequence[str] | None = None,
        cc: Addresses = None,
        bcc: Addresses = None,
        mime_subtype: str = "mixed",
        mime_charset: str = "utf-8",
        conn_id: str | None = None,
        custom_headers: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.to = to
        self.subject = subject
        self.html_content = html_content
        self.from_email = from_email
        self.files = files or []
        self.cc = cc
        self.bcc = bcc
        self.mime_subtype = mime_subtype
        self.mime_charset = mime_charset
        self.conn_id = conn_id
        self.custom_headers = custom_headers

    async def aexecute(self, context: Context) -> None:
        send = (
            send_by_backend_async
            if self.dag_dialect.mail_operator_uses_backend
            else send_email_async
        )
        await send(
            self.to,
            self.subject,
            str(self.html_content),
            self.files,
            cc=self.cc,
            bcc=self.bcc,
            mime_subtype=self.mime_subtype,
            mime_charset=self.mime_charset,
            conn_id=self.conn_id,
            custom_headers=self.custom_headers,
            from_email=self.from_email,
        )
