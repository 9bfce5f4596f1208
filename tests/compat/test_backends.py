"""A project's XCom backend, its e-mail backend, and policies that a package brings."""

import json

import pytest

from tests.compat.test_settings import results
from tests.support import ROOT, command, write

IN_FILES = """
    import json, pathlib
    from airflow.models.xcom import BaseXCom
    from airflow.utils.json import XComDecoder, XComEncoder

    class InFiles(BaseXCom):
        @staticmethod
        def serialize_value(value, key=None, task_id=None, map_index=None):
            if value == "small":
                return BaseXCom.serialize_value(value)
            file = pathlib.Path(__file__).with_name(f"{task_id}-{map_index}-{key}.json")
            file.write_text(json.dumps(value, cls=XComEncoder))
            return BaseXCom.serialize_value(f"file:{file.name}")

        @staticmethod
        def deserialize_value(result):
            kept = BaseXCom.deserialize_value(result)
            if not str(kept).startswith("file:"):
                return kept
            text = pathlib.Path(__file__).with_name(kept[5:]).read_text()
            return json.loads(text, cls=XComDecoder)
"""


@pytest.mark.parametrize("home", ["airflow", "airflow.sdk"])
@pytest.mark.parametrize("executor", ["local", "isolated"])
def test_only_what_an_xcom_backend_returns_is_kept(project, tmp_path, home, executor):
    code = """
    @task
    def card(ti):
        ti.xcom_push("day", datetime(2024, 1, 2))
        return "4111"

    @task
    def total(numbers, said, ti):
        assert (sum(numbers), said) == (6, "4111")
        assert ti.xcom_pull("card", key="day") == datetime(2024, 1, 2)
        return "small"

    with DAG("d", schedule=None):
        say = BashOperator(task_id="say", bash_command="echo {{ ti.xcom_pull('card') }}")
        card() >> say
        listed = task(lambda: [1, 2], task_id="list")()
        total(task(lambda n: n * 2, task_id="double").expand(n=listed), say.output)
    """
    write(tmp_path / "config" / "ours.py", IN_FILES)
    folder = project("[core]\nxcom_backend = ours.InFiles", code, home)
    kept = results(folder, "--executor", executor)
    assert (kept["total"], kept["list"]) == ("small", [1, 2])
    assert (kept["card"], kept["say"]) == tuple(
        f"file:{n}--1-return_value.json" for n in ("card", "say")
    )


def test_an_xcom_backend_that_is_not_there_fails_the_task(project):
    code = """
    with DAG("d", schedule=None):
        task(lambda: 1, task_id="t")()
    """
    folder = project("[core]\nxcom_backend = nowhere.Backend", code)
    assert "`nowhere.Backend`" in command("check", folder).stdout
    done = command("run", folder, "--json")
    assert "`nowhere.Backend`" in json.loads(done.stdout)["tasks"][0]["reason"]


def test_an_email_backend_sends_all_mail_and_an_alert_follows_its_templates(project, tmp_path):
    code = """
    from airflow.operators.email import EmailOperator
    from airflow.utils.email import send_email

    @task(email="ops@example.com")
    def fails():
        send_email(["a@example.com", "b@example.com"], "by hand", "text")
        raise ValueError("<bad>")

    with DAG("d", schedule=None):
        mail = EmailOperator(task_id="mail", to="c@example.com", subject="by task", html_content="")
        mail >> fails()
    """
    outbox = """
        import json, pathlib
        def send(to, subject, html_content, from_email=None, **options):
            with pathlib.Path(__file__).with_name("sent").open("a") as file:
                print(json.dumps([to, subject, html_content, from_email]), file=file)
    """
    write(tmp_path / "config" / "outbox.py", outbox)
    subject = write(tmp_path / "subject.j2", "{{ ti.task_id }}, try {{ try_number }}")
    body = write(tmp_path / "body.j2", "{{ exception_html }}")
    settings = (
        "[email]\nemail_backend = outbox.send\nfrom_email = flows@example.com\n"
        f"subject_template = {subject}\nhtml_content_template = {body}"
    )
    assert command("run", project(settings, code)).returncode == 1
    sent = [*map(json.loads, (tmp_path / "config" / "sent").read_text().splitlines())]
    assert [(to, subject.strip(), html.strip()) for to, subject, html, _ in sent] == [
        ("c@example.com", "by task", ""),
        ("a@example.com, b@example.com", "by hand", "text"),
        ("ops@example.com", "fails, try 1", "&lt;bad&gt;"),
    ]
    assert {sender for *_, sender in sent} == {"flows@example.com"}


def test_a_package_s_policies_are_applied(project, tmp_path):
    site = tmp_path / "site"
    write(site / "rules-1.dist-info" / "METADATA", "Name: rules\nVersion: 1")
    write(site / "rules-1.dist-info" / "entry_points.txt", "[airflow.policy]\n_ = rules")
    write(
        site / "rules.py",
        "from airflow.policies import hookimpl\n@hookimpl\ndef task_policy(task): task.retries = 7",
    )
    code = """
    with DAG("d", schedule=None):
        task(lambda ti: ti.task.retries, task_id="t")()
    """
    assert results(project("", code), PYTHONPATH=f"{site}:{ROOT}") == {"t": 7}
