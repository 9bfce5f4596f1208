"""Which secrets are masked, in which spellings, and for how long."""

import base64
import csv
import gc
import html
import io
import json
import logging
import os
import secrets
import shlex
import sys
import textwrap
from urllib.parse import quote, quote_plus, urlencode

import httpx
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from asyncflow import DAG, BashOperator, Connection, Engine, Variable, mask_secret, task
from asyncflow.runtime.secrets.index import Index
from tests import warm
from tests.store.values import fuzzing
from tests.support import busiest_turn, command, run_once, run_task, write

# Those of Airflow 2.11 and 3.3, some as people write them.
NAMES = """
    access_key access_token api_key apikey API-KEY auth_header authorization bearer
    connection_string SENTRY_DSN keyfile_dict passphrase passwd password private.key proxy proxies
    secret service_account service_key token webhook_url
""".split()  # noqa: SIM905


def fresh():
    return secrets.token_hex(6)


async def test_every_name_that_airflow_takes_for_sensitive(monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__SENSITIVE_VAR_CONN_NAMES", "PIN, door code")
    names = [*NAMES, "shop_pin", "door-code", "city"]
    variables, extra = ({name: fresh() for name in names} for _ in range(2))

    def say():
        for name, value in Connection.get("shop").extra_dejson.items():
            print(value, Variable.get(name))

    said = await run_task(task(say), variables=variables, connections={"shop": {"extra": extra}})
    shown = f"{extra['city']} {variables['city']}"
    assert said.log.splitlines() == ["*** ***"] * (len(names) - 1) + [shown]


def test_the_names_may_be_in_airflow_cfg(tmp_path):
    write(tmp_path / "airflow.cfg", "[core]\nsensitive_var_conn_names = pin\n")
    file = write(
        tmp_path / "d.py",
        """
        from asyncflow import DAG, Variable, task
        with DAG("d"):
            task(lambda: print("it is", Variable.get("pin")), task_id="say")()
        """,
    )
    done = command("run", file, AIRFLOW_HOME=str(tmp_path), AIRFLOW_VAR_PIN="9753")
    assert done.returncode == 0 and command("logs", "d", "say").stdout == "it is ***\n"


def as_csv(text):
    csv.writer(file := io.StringIO()).writerow([text])
    return file.getvalue()


def basic(user):
    return lambda text: base64.b64encode(f"{user}:{text}".encode()).decode()


SPELLINGS = [
    *(str, repr, ascii, json.dumps, quote, quote_plus, html.escape, shlex.quote, as_csv),
    *(basic(user) for user in ("a", "ab", "abc")),
    lambda text: {"a": text},
    lambda text: text.encode(),
    lambda text: text.encode().hex(),
    lambda text: json.dumps(text, ensure_ascii=False),
    lambda text: [json.dumps({"a": text})],
    lambda text: json.dumps(json.dumps(text)).encode(),
    lambda text: urlencode({"a": json.dumps(text)}),
    lambda text: base64.urlsafe_b64encode(text.encode()),
    lambda text: httpx.URL("http://127.0.0.1", params={"a": text}),
    lambda text: yaml.safe_dump({"a": text}, allow_unicode=True),
    lambda text: "'" + text.replace("'", "''") + "'",
]


@pytest.mark.parametrize("odd", ["", "@/+ =", "'", "\"'\\", "é€<&>", "~?>>>"])
@pytest.mark.parametrize("executor", ["local", "process"])
async def test_every_ordinary_spelling(odd, executor):
    def say(secret):
        mask_secret(secret)
        for spell in SPELLINGS:
            print(str(spell(secret)).strip())

    secret = f"{fresh()}{odd}{fresh()}"
    said = await run_task(lambda: task(say, executor=executor)(secret))
    assert said.state == "success" and len(lines := said.log.splitlines()) == len(SPELLINGS)
    assert [line for line in lines if "***" not in line or secret[:8] in line] == []


async def test_a_commands_spellings():
    with DAG("d") as dag:
        BashOperator(
            task_id="say",
            bash_command='echo "$KEY" | base64; printf "%q\\n" "$KEY"; set -x; true "$KEY"',
            env={"KEY": "{{ params.password }}"},
        )
    run = await run_once(dag, {"password": "it's a $ecret of " + "some length, " * 8})
    entries = run.get_task_instance("say").tries[0].output
    lines = "\n".join(each.text for each in entries if each.level != "info").splitlines()
    assert len(lines) == 5 and all("***" in line for line in lines), lines


async def test_a_long_one_is_masked_before_it_is_cut(store_file):
    secret = fresh() * 100
    with DAG("d") as dag:
        task(lambda value: value, task_id="echo")(
            task(lambda params: params["token"], task_id="get")()
        )
    echo = (await run_once(dag, {"token": secret}, store=store_file)).get_task_instance("echo")
    assert secret[:12] not in str(
        [echo.log, echo.tries[0].rendered_fields, echo.tries[0].xcoms_in_brief()]
    )


@pytest.mark.parametrize("executor", ["local", "process"])
async def test_a_runs_secrets_go_when_it_does_and_a_variables_stay(executor):
    own, lasting = fresh(), fresh()
    with DAG("learns") as learns:
        task(
            lambda: mask_secret(own) or (Variable.get("token") and None),
            task_id="learn",
            executor=executor,
        )()
    with DAG("says") as says:
        task(lambda: print(own, lasting), task_id="say")()
    async with Engine(history=0, variables={"token": lasting}) as engine:
        run = await engine.run(learns)
        assert (await engine.run(says)).get_task_instance("say").log == "*** ***"
        del run
        gc.collect()
        assert (await engine.run(says)).get_task_instance("say").log == f"{own} ***"


async def test_masking_does_no_more_for_a_thousand_secrets_than_for_a_hundred(engine):
    async def calls_of_one_more(count):
        await engine.run(learns, conf={"count": count})
        async with busiest_turn() as most:
            await engine.run(learns, conf={"count": 1})
        return most.calls

    @task
    async def learn(params):
        for _ in range(params["count"]):
            mask_secret(secret := f"sk_live_{fresh()}")
        print("a line with", secret)

    with DAG("learns") as learns:
        learn()
    few = await calls_of_one_more(100)
    assert await calls_of_one_more(1000) < 1.2 * few


@fuzzing(100)
@given(st.lists(st.text("ab", min_size=3, max_size=20), max_size=150), st.text("ab"), st.data())
def test_the_index_finds_just_what_a_search_does(strings, text, data):
    index, gone = Index(), data.draw(st.integers(0, len(strings)))
    for string in strings:
        index.count(string, 1)
    for string in strings[:gone]:
        index.count(string, -1)
    text += "".join(strings[::7])
    assert index.find(text) == {string for string in strings[gone:] if string in text}


async def test_a_long_number_and_what_jinja_writes_as_json():
    with DAG("d") as dag:
        text = "{{ dag_run.conf | tojson }}"
        BashOperator(task_id="say", bash_command='echo "$TEXT"', env={"TEXT": text})
    run = await run_once(dag, conf={"max_tokens": 4096, "password": "a&Sö", "token": 98765432})
    assert (
        '{"max_tokens": 4096, "password": "***", "token": ***}' in run.get_task_instance("say").log
    )


async def test_a_logged_dict_is_masked_by_its_keys(caplog):
    def call():
        settings = {"user": "ml", "max_tokens": 9, "db": {"password": "sesame"}}
        logging.getLogger("app").warning("%s", settings)
        logging.getLogger("app").warning("%s has %s", "job", [settings])
        logging.getLogger("app").warning("%(max_tokens)d for %(db)s", settings)

    log = (await run_task(task(call))).log
    for text in log, caplog.text:
        assert text.count("{'password': '***'}") == 3 and "9 for" in text


@pytest.mark.parametrize("package", ["asyncflow", "airflow.sdk"])
def test_what_a_file_prints_or_logs_as_it_loads_is_masked(tmp_path, package):
    text = f"""
        import logging
        from {package} import DAG, Variable
        print("printed", Variable.get("api_token"))
        logging.getLogger("app").warning("logged %s", Variable.get("api_token"))
        DAG("d")
        """
    file = write(tmp_path / "d.py", text)
    done = command("dags", "list", file, AIRFLOW_VAR_API_TOKEN="sesame")
    output = done.stdout + done.stderr
    assert "printed ***" in output and "sesame" not in output


def test_a_deferred_task_s_password_stays_masked_after_it_is_changed(store_file):
    script = """
        import asyncio, datetime, os, sys
        from asyncflow import DAG, BaseOperator, Connection, DateTimeTrigger, Engine

        class Soon(DateTimeTrigger):
            async def run(self):
                if "old" in os.environ["AIRFLOW_CONN_DB"]:
                    await asyncio.Event().wait()
                async for event in super().run():
                    yield event

        class Upload(BaseOperator):
            def execute(self, context):
                trigger = Soon(datetime.datetime.now(datetime.UTC))
                word = Connection.get("db").password
                self.defer(trigger=trigger, method_name="end", kwargs={"login": f"me:{word}"})

            def end(self, context, event, login):
                print("as", login)

        with DAG("d") as dag:
            Upload(task_id="t")

        async def main():
            async with Engine(store=sys.argv[1], grace_period=0) as engine:
                run = await engine.start(dag, run_id="r")
                if "old" in os.environ["AIRFLOW_CONN_DB"]:
                    await anext(e async for e in run.events() if e.state == "deferred")
                else:
                    print(await (await run.wait()).get_task_instance("t").aget_log())

        asyncio.run(main())
        """
    words = [sys.executable, "-c", textwrap.dedent(script), store_file]
    for word in "old-word", "new-word":
        done = warm.run(words, env=os.environ | {"AIRFLOW_CONN_DB": f"ftp://me:{word}@127.0.0.1"})
    assert "as me:***" in done.stdout, done.stderr
