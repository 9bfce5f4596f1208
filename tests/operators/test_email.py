"""E-mail, against a real SMTP server on loopback."""

import asyncio
import email
import email.policy
import json
import os
import re
import ssl
from types import SimpleNamespace

import pytest
import trustme
from aiosmtpd.smtp import SMTP, AuthResult

from asyncflow import DAG, EmailOperator, send_email, task
from asyncflow.compat.standins.dags import Airflow2DAG, Airflow3DAG
from tests.support import run_once, run_task, write

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data is deprecated")


@pytest.fixture
async def server(request, tmp_path, monkeypatch):
    """It demands TLS and a login. With the parameter "implicit", TLS comes first."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    implicit, inbox, sessions = getattr(request, "param", "") == "implicit", [], []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            assert session.authenticated
            message = email.message_from_bytes(envelope.content, policy=email.policy.default)
            inbox.append((envelope.rcpt_tos, message))
            return "250 OK"

    def session():
        sessions.append(
            SMTP(
                Handler(),
                hostname="127.0.0.1",
                tls_context=None if implicit else tls,
                require_starttls=not implicit,
                auth_require_tls=not implicit,
                authenticator=lambda *args: AuthResult(
                    success=args[-1].password == b"sesame", handled=False
                ),
            )
        )
        return sessions[-1]

    listener = await asyncio.get_running_loop().create_server(
        session, "127.0.0.1", 0, ssl=tls if implicit else None
    )
    port = listener.sockets[0].getsockname()[1]
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    settings = {
        "HOST": "127.0.0.1",
        "PORT": port,
        "USER": "me",
        "PASSWORD": "sesame",
        "MAIL_FROM": "flow@a.invalid",
    }
    for name, value in () if implicit else settings.items():
        monkeypatch.setenv(f"AIRFLOW__SMTP__SMTP_{name}", str(value))
    yield SimpleNamespace(port=port, inbox=inbox)
    listener.close()
    for each in sessions:
        if each.transport:
            each.transport.abort()
    await listener.wait_closed()


def mail(**options):
    return lambda: EmailOperator(
        **{"task_id": "mail", "to": "a@b.invalid", "subject": "s", "html_content": "h", **options}
    )


async def test_only_an_airflow_dag_takes_its_server_from_the_file(server, tmp_path, monkeypatch):
    lines = ["[smtp]", "smtp_password_cmd = printf sesame"]
    for name in "HOST", "PORT", "USER":
        lines.append(f"smtp_{name.lower()} = {os.environ[f'AIRFLOW__SMTP__SMTP_{name}']}")
    for name in "HOST", "PORT", "USER", "PASSWORD":
        monkeypatch.delenv(f"AIRFLOW__SMTP__SMTP_{name}")
    monkeypatch.setenv("AIRFLOW_CONFIG", str(write(tmp_path / "airflow.cfg", "\n".join(lines))))
    assert "No mail server is set" in (await run_task(mail())).reason
    with Airflow3DAG("theirs") as dag:
        mail()()
    assert (await run_once(dag)).state == "success" and len(server.inbox) == 1


async def test_a_korean_subject_an_attachment_and_a_blind_copy(server, tmp_path):
    (tmp_path / "보고서.csv").write_bytes(b"a,b\n\xff")
    instance = await run_task(
        mail(
            to="김 <kim@a.invalid>; lee@a.invalid",
            cc=['"Park, J" <park@a.invalid>'],
            bcc="secret@a.invalid",
            subject="{{ ds }} 일일 보고서",
            html_content="<p>안녕 {{ ds }}</p>",
            files=[f"{tmp_path}/보고서.csv"],
        )
    )
    assert instance.state == "success", instance.log
    ((recipients, message),) = server.inbox
    assert recipients == ["kim@a.invalid", "lee@a.invalid", "park@a.invalid", "secret@a.invalid"]
    assert (message["Subject"], message["From"]) == ("2024-03-04 일일 보고서", "flow@a.invalid")
    assert message["To"] == "김 <kim@a.invalid>, lee@a.invalid"
    assert "secret" not in message.as_string()
    assert message.get_body().get_content() == "<p>안녕 2024-03-04</p>"
    (attachment,) = message.iter_attachments()
    assert (attachment.get_filename(), attachment.get_content()) == ("보고서.csv", b"a,b\n\xff")


@pytest.mark.parametrize("server", ["implicit"], indirect=True)
async def test_the_connection_and_send_email(server):
    connection = {
        "host": "127.0.0.1",
        "port": server.port,
        "login": "me",
        "password": "sesame",
        "extra": {"from_email": "c@a.invalid"},
    }
    instance = await run_task(
        task(lambda: send_email(["a@b.invalid"], "hi", "<b>x</b>"), task_id="t"),
        connections={"smtp_default": json.dumps(connection)},
    )
    assert instance.state == "success", instance.log
    assert server.inbox[0][1]["From"] == "c@a.invalid"


@pytest.mark.parametrize(
    "text", ["x\r\nBcc: evil@a.invalid", "=?utf-8?q?x=0ABcc:_evil@a.invalid?="]
)
async def test_a_value_cannot_add_a_header(server, text):
    await run_task(
        mail(subject="{{ params.x }}", custom_headers={"X-Note": text}), conf={"x": text}
    )
    ((recipients, message),) = server.inbox
    assert (recipients, message["Bcc"]) == (["a@b.invalid"], None)
    assert message["Subject"] == " ".join(text.split())
    refused = await run_task(mail(to="a@b.invalid\r\nBcc: evil@a.invalid"))
    assert "not a list of e-mail addresses" in refused.reason
    assert len(server.inbox) == 1


async def test_alerts_keep_an_errors_text_as_text(server):
    @task(retries=1, email=["ops@a.invalid"])
    def fails():
        raise ValueError("<script>alert(1)</script> {{ 7 * 7 }} sesame-token")

    await run_task(fails, conf={"token": "sesame-token"}, delays=False)
    await run_task(fails.override(email_on_retry=False, email_on_failure=False), delays=False)
    await run_task(fails.override(retries=0), dag_class=Airflow2DAG)
    *own, airflows = (message["Subject"] for _, message in server.inbox)
    assert own == [
        "asyncflow alert: one.fails failed on try 1, and will be retried",
        "asyncflow alert: one.fails failed on try 2",
    ]
    assert re.fullmatch(r"Airflow alert: <TaskInstance: one\.fails \S+ \[failed\]>", airflows)
    body = server.inbox[1][1].get_body().get_content()
    assert "&lt;script&gt;alert(1)&lt;/script&gt; {{ 7 * 7 }} ***" in body
    assert "<script>" not in body


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("AIRFLOW__SMTP__SMTP_PASSWORD", "wrong", "535"),
        ("SSL_CERT_FILE", "/dev/null", "CERTIFICATE"),
    ],
)
async def test_a_wrong_password_or_an_unknown_certificate_fails_the_task(
    server, monkeypatch, name, value, cause
):
    monkeypatch.setenv(name, value)
    assert cause in (await run_task(mail())).reason
    assert server.inbox == []


async def test_with_no_server_set_it_says_what_to_set():
    assert "Set AIRFLOW__SMTP__SMTP_HOST" in (await run_task(mail())).reason
    alerting = await run_task(task(lambda: 1 / 0, task_id="t", email="a@b.invalid"))
    assert "No alert was sent" in alerting.log


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        ("a@b.invalid,\n  c@b.invalid,, ", ["a@b.invalid", "c@b.invalid"]),
        ("root", ["root"]),
        ("a@한국.invalid", ["a@xn--3e0b707e.invalid"]),
    ],
)
async def test_forms_of_address(server, to, expected):
    instance = await run_task(mail(to=to))
    assert instance.state == "success", instance.reason
    ((recipients, message),) = server.inbox
    assert (recipients, message["To"]) == (expected, ", ".join(expected))


@pytest.mark.parametrize(
    ("to", "reason"),
    [
        (["a@b.invalid", None], "None is not a list of e-mail addresses"),
        ("root\nBcc: c@b.invalid", "not a list of e-mail addresses"),
        ("two words", "not a list of e-mail addresses"),
        ("김@b.invalid", "must be ASCII"),
        ("a@straße.invalid", "xn-- form"),
    ],
)
async def test_a_bad_address_is_named(server, to, reason):
    assert reason in (await run_task(mail(to=to))).reason
    assert server.inbox == []


async def test_only_the_name_in_a_reply_to_is_encoded(server):
    await run_task(mail(custom_headers={"Reply-To": "홍길동 <r@b.invalid>"}))
    (address,) = server.inbox[0][1]["Reply-To"].addresses
    assert (address.display_name, address.addr_spec) == ("홍길동", "r@b.invalid")


@pytest.mark.parametrize("executor", ["local", "isolated"])
async def test_an_alert_follows_what_its_try_has_set(server, executor):
    def work(task, name, value):
        setattr(task, name, value)
        raise ValueError

    with Airflow3DAG("d") as dag:
        fails = task(work, executor=executor, email_on_failure=True)
        fails.override(task_id="a", email="team@example.com")(name="email", value="a@example.com")
        fails.override(task_id="b")(name="email", value="b@example.com")
        fails.override(task_id="c", email="team@example.com")(name="email_on_failure", value=False)
    await run_once(dag)
    assert sorted(to for to, _ in server.inbox) == [["a@example.com"], ["b@example.com"]]


async def test_an_alert_does_not_wait_for_the_callbacks(server):
    seen = []
    options = {"email": "a@b.invalid", "on_failure_callback": lambda _: seen.extend(server.inbox)}
    await run_task(task(lambda: 1 / 0, task_id="t", **options))
    assert len(seen) == 1


@pytest.mark.parametrize(
    "dag_class, sender", [(DAG, "e@a.invalid"), (Airflow2DAG, "flow@a.invalid")]
)
async def test_which_setting_names_the_sender(server, monkeypatch, dag_class, sender):
    monkeypatch.setenv("AIRFLOW__EMAIL__FROM_EMAIL", "e@a.invalid")
    await run_task(
        task(lambda: send_email("a@b.invalid", "", ""), task_id="t"), dag_class=dag_class
    )
    assert server.inbox[0][1]["From"] == sender
