"""In a browser: what someone who looks after many DAGs relies on."""

import asyncio
import re
from datetime import UTC, datetime, timedelta
from typing import Literal

import pendulum
import pytest
from playwright.async_api import expect
from pydantic import BaseModel, Field

from asyncflow import (
    DAG,
    ApprovalOperator,
    Asset,
    BashOperator,
    EmptyOperator,
    Param,
    Store,
    task,
    wait_for_signal,
)
from asyncflow.store.people import add_user
from tests.support import until
from tests.web.browser.browsing import becomes, node, press, says, sign_in
from tests.web.conftest import ON_POSTGRES, WITH_ITS_OWN_LOGIN
from tests.web.test_editing import reader

pytestmark = pytest.mark.asyncio(loop_scope="module")

MEMORY, SQLITE = "in memory, mounted", "stored, at the root"
LONG = "warehouse_" + "customer_lifetime_value_" * 2 + "nightly_rebuild_eu_2"


def on(*setups):
    return pytest.mark.parametrize("serve", setups, indirect=True)


@task
def fail():
    raise OSError("the disk is full")


@on(MEMORY, ON_POSTGRES)
async def test_each_count_on_the_front_page_leads_to_its_list(serve, page):
    with DAG("bad", tags=["sales"], default_args={"owner": "ann"}) as bad:
        fail()
    with DAG("asks", tags=["sales-eu"]) as asks:
        ApprovalOperator(task_id="ship", subject="Ship it?") >> wait_for_signal("paid")
    hourly = {"schedule": "@hourly", "start_date": datetime(2024, 1, 1), "catchup": True}
    with DAG("slow", max_active_runs=1, is_paused_upon_creation=False, **hourly) as slow:
        task(asyncio.Event().wait, task_id="forever")()
    site = await serve(bad, asks, slow)
    await sign_in(page, site)
    await site.engine.run(bad, labels={"customer": "c-17"})
    run = await site.engine.start(asks)
    tiles = ["1 failed", "2 running", "1 late", "0 held", "1 waiting for a person"]
    await expect(page.locator("#attention a")).to_have_text([*tiles, "0 files that do not load"])
    for tile, words in zip(tiles, ["fail failed", "asks", "unfinished runs"], strict=False):
        await page.get_by_role("link", name=tile).click()
        await expect(page.locator("#region")).to_contain_text(words)
        await page.go_back()

    await page.get_by_role("link", name=tiles[-1]).click()
    await page.get_by_label("Approve").check()
    await press(page, "Answer")
    await page.get_by_label("Value").fill('{"cents": 5}')
    await press(page, "Send signal")
    assert (await run.wait()).result("paid") == {"cents": 5}
    await expect(page.locator("#region")).to_contain_text("None")

    names = page.locator("a.name")
    for query, found in {
        "tag=sales": ["bad"],
        "owner=ann": ["bad"],
        "state=success": ["asks"],
    }.items():
        await page.goto(f"{site.url}/?{query}")
        await expect(names).to_have_text(found)
    await page.get_by_label("State").select_option("")
    await expect(names).to_have_text(["asks", "bad", "slow"])
    await page.get_by_label("Order").select_option("last")
    await expect(names).to_have_text(["asks", "bad", "slow"])
    await page.goto(f"{site.url}/?sort=next")
    await expect(names.first).to_have_text("slow")
    await page.get_by_role("link", name="Runs", exact=True).click()
    await expect(names).to_have_count(3)
    await page.get_by_label("Label").fill("customer=c-17")
    await press(page, "Find")
    await expect(names).to_have_text(["bad"])


@on(MEMORY, WITH_ITS_OWN_LOGIN)
async def test_assets_say_what_is_awaited_and_a_run_what_started_it(serve, page):
    orders, rates = Asset("orders"), Asset("rates")
    makers = [DAG(f"make_{each.name}") for each in (orders, rates)]
    for dag, outlet in zip(makers, (orders, rates), strict=True):
        EmptyOperator(task_id="make", outlets=[outlet], dag=dag)
    with DAG("report", schedule=[orders, rates], is_paused_upon_creation=False) as report:
        EmptyOperator(task_id="a")
    site = await serve(*makers, report)
    await sign_in(page, site, "/assets")
    await site.engine.run(makers[0], run_id="monday")
    row = page.locator('[data-key="rates"]')
    await expect(row).to_contain_text(
        re.compile(r"make_rates.*report 1 of 2, waiting for rates", re.S)
    )
    await site.engine.run(makers[1])
    await expect(row).to_contain_text("0 of 2")
    await row.get_by_role("link", name="report").click()
    await page.get_by_role("link", name="orders from make_orders").click()
    await expect(page.get_by_label("Choose a run")).to_have_text("monday")


@on(SQLITE, WITH_ITS_OWN_LOGIN)
async def test_a_connection_s_form_keeps_its_password(serve, page):
    site = await serve(reader)
    uri = "postgres://ann:hunter22@old:5432/shop?sslmode=require"
    await site.api.put("/api/settings/connections/db", json={"value": uri})
    await sign_in(page, site, "/settings")
    await page.get_by_role("link", name="Edit db").click()
    await expect(page.get_by_label("Login")).to_have_value("ann")
    assert "hunter22" not in await page.content()
    await page.get_by_label("Host").fill("new")
    await page.get_by_label("Port").fill("high")
    await press(page, "Save")
    await expect(page.locator(".field", has_text="Port")).to_contain_text("is a whole number")
    await page.get_by_label("Port").fill("5432")
    await press(page, "Save")
    await says(page, "Set the connection db.")
    await page.get_by_role("link", name="Add a Connection").click()
    await page.get_by_label("Name").fill("db")
    await press(page, "Save")
    await expect(page.locator(".field", has_text="Name")).to_contain_text("`db` exists")
    found = (await site.engine.run(reader)).result("connection")
    assert [found[name] for name in ("host", "password", "port")] == ["new", "hunter22", 5432]
    assert "require" in found["extra"]


@on(MEMORY, ON_POSTGRES)
async def test_marking_touches_only_what_the_filter_shows(serve, page):
    with DAG("d") as dag:

        @task
        async def part(number):
            assert number % 430
            return number

        part.expand(number=list(range(3000))) >> EmptyOperator(task_id="end")
    site = await serve(dag)
    run = await site.engine.run(dag)
    await sign_in(page, site, "/dags/d?task=part")
    await page.get_by_role("link", name="failed 7").click()
    await expect(page.locator("#panel tr")).to_have_count(7)
    await press(page, "Mark skipped")
    await expect(page.locator("dialog h2")).to_contain_text("Mark 7 tasks as skipped")
    failed = [f"part[{number}]" for number in range(0, 3000, 430)]
    await expect(page.locator("dialog li")).to_have_text([*failed, "Then end may run"])
    await press(page.locator("dialog"), "Mark skipped")
    await says(page, "Marked as skipped 7 tasks")
    await run.wait()
    await expect(page.get_by_role("link", name="success 2,993")).to_be_visible()


@on(WITH_ITS_OWN_LOGIN)
async def test_a_question_that_has_gone_stale_does_nothing(serve, page):
    with DAG("d") as dag:
        fail.override(task_id="a")(), fail.override(task_id="b")()
    site = await serve(dag)
    run = await site.engine.run(dag)
    await sign_in(page, site, "/dags/d")
    await press(page, "Retry failed")
    await expect(page.locator("dialog li")).to_have_text(["a", "b"])
    await run.mark("a", "success")
    await press(page.locator("dialog"), "Retry failed")
    await says(page, "it would now touch 1 task, not 2")
    assert run.get_task_instance("b").try_number == 1


@on(MEMORY, ON_POSTGRES)
async def test_ticks_focus_and_typed_text_survive_and_a_running_task_moves(serve, page):
    steps = asyncio.Queue()
    with DAG("d", schedule="@daily", start_date=datetime(2999, 1, 1)) as dag:

        @task
        async def count(ti):
            while True:
                ti.xcom_push("done", await steps.get())

        count(), wait_for_signal("go"), wait_for_signal("stop")
    site = await serve(dag)
    run = await site.engine.start(dag, run_id="first")
    await sign_in(page, site, "/dags/d?task=count")
    await page.get_by_label("Downstream").uncheck()
    took = await page.locator("#panel > p").first.inner_text()
    for step in "one", "two":
        steps.put_nowait(step)
        await expect(page.locator("#xcoms")).to_contain_text(step)
    await expect(page.locator("#panel > p").first).not_to_have_text(took)
    await expect(page.get_by_label("Downstream")).not_to_be_checked()

    await page.goto(f"{site.url}/attention/waiting")
    box = page.locator("section", has_text="d · go").get_by_label("Value")
    await box.fill('"half a wo')
    await site.engine.signal(dag, run.run_id, "stop")
    await expect(page.locator("section")).to_have_count(1)
    await expect(box).to_have_value('"half a wo')
    await expect(box).to_be_focused()

    await page.goto(site.url + "/")
    await page.get_by_role("link", name="first: running").focus()
    await site.engine.start(dag, run_id="second")
    await expect(page.get_by_role("link", name="second: running")).to_be_visible()
    await page.keyboard.press("Enter")
    await page.wait_for_url(re.compile("run=first"))


@on(MEMORY, ON_POSTGRES)
async def test_a_backfill_leaves_last_night_s_failure_in_sight(serve, page):
    start = pendulum.datetime(2020, 1, 1, tz="Asia/Seoul")
    with DAG("d", schedule="@daily", start_date=start, is_paused_upon_creation=True) as dag:
        EmptyOperator(task_id="a")
    site = await serve(dag)
    run = await site.engine.run(dag, run_id="night", logical_date="2024-06-01T00:00:00+09:00")
    await run.mark("a", "failed")
    await sign_in(page, site, "/dags/d/backfill")
    await expect(page.locator("#head")).to_contain_text("Asia/Seoul")
    await page.get_by_label("First").fill("2021-03-01")
    await page.get_by_label("Last").fill("2021-03-30")
    await press(page.locator("main"), "Backfill")
    await press(page.locator("dialog"), "Backfill")
    await expect(page.locator("#region")).to_contain_text("30 of 30 runs have ended")
    await page.get_by_role("link", name="Grid").click()
    await expect(page.locator("thead time").last).to_have_text("2024-05-31 15:00")
    await expect(page.locator("thead time").nth(-2)).to_have_text("2021-03-29 15:00")
    await expect(page.locator("svg.bar")).to_have_count(25)
    await page.goto(site.url + "/")
    await expect(page.locator(".squares a").last).to_have_attribute("title", "night: failed")


@on(SQLITE, ON_POSTGRES)
async def test_a_stored_pool_shows_what_is_taken(serve, page):
    may_end = asyncio.Event()
    with DAG("d") as dag:
        task(may_end.wait, task_id="work", pool="ten")()
    site = await serve()
    await site.api.put("/api/settings/pools/ten", json={"slots": 10})
    await sign_in(page, site, "/settings")
    run = await site.engine.start(dag)
    await until(run, "work", "running")
    for taken in 1, 0:
        await expect(page.locator('[data-key="ten"]')).to_contain_text(f"{taken} of 10 slots")
        assert f'taken{{pool="ten"}} {taken}.0' in (await site.api.get("/metrics")).text
        may_end.set()


@on(MEMORY, SQLITE)
async def test_the_timeline_blames_the_task_that_kept_the_others_waiting(serve, page):
    may_end = asyncio.Event()
    with DAG("d", max_active_tasks=1) as dag:
        task(may_end.wait, task_id="slow", priority_weight=9)()
        for number in range(299):
            task(asyncio.sleep, task_id=f"short{number}")(0)
    site = await serve(dag)
    run = await site.engine.start(dag)
    await sign_in(page, site, "/dags/d?task=slow")  # That takes far longer than a short one.
    may_end.set()
    await run.wait()
    await page.get_by_role("link", name="Timeline").click()
    await expect(page.locator("#blame b")).to_have_text("slow")
    await expect(page.locator("tr.critical").first).to_contain_text("slow")
    await expect(page.locator("tr.critical").last.locator("rect.slot")).to_have_count(1)


@on(MEMORY, ON_POSTGRES)
async def test_each_try_has_its_own_xcoms(serve, page):
    with DAG("d") as dag:

        @task(retries=2)
        def flaky(ti):
            ti.xcom_push("seen", f"in try {ti.try_number}")
            assert ti.try_number == 3

        flaky()
    site = await serve(dag)
    await site.engine.run(dag)
    await sign_in(page, site, "/dags/d?task=flaky")
    await expect(page.locator("#xcoms")).to_contain_text("in try 3")
    await page.get_by_role("link", name="Try 1").click()
    await expect(page.locator("#xcoms")).to_contain_text("in try 1")
    await page.get_by_role("link", name="In full").click()
    await expect(page.locator("body")).to_contain_text('"seen":"in try 1"')


class Parcel(BaseModel):
    weight: int = Field(gt=0)
    size: Literal["small", "big"] | None = "small"
    password: str = "x"


@on(MEMORY, WITH_ITS_OWN_LOGIN)
async def test_a_form_shows_every_error_at_its_field_and_runs_again(serve, page):
    params = {
        "count": Param(1, type="integer", minimum=1),
        "code": Param("AB", type="string", pattern="^[A-Z]+$"),
        "note": Param("hello", type=["null", "string"]),
        "at": Param("2024-01-01T00:00:00+00:00", type="string", format="date-time"),
        "cities": Param(["Seoul"], type="array"),
    }
    with DAG("d", params=params, input=Parcel) as dag:
        EmptyOperator(task_id="a")
    site = await serve(dag)
    await sign_in(page, site, "/dags/d/trigger")
    box = lambda name: page.locator(f'[name="{name}"]')  # noqa: E731

    async def start(**texts):
        for name, text in texts.items():
            await box(name).fill(text)
        await press(page, "Start the run")

    async def started():
        await says(page, "Started the run")
        return await site.engine.get_run(dag, await page.get_by_label("Choose a run").inner_text())

    await start(count="0", code="ab", weight="-1")
    complaints = ["greater than 0", "minimum of 1", "does not match"]
    await expect(page.locator(".field .complaint")).to_contain_text(complaints)
    await expect(box("at")).to_have_attribute("type", "datetime-local")
    await box("size").select_option("")
    texts = {
        "note": "",
        "at": "2025-02-03T04:05",
        "cities": "Busan\n\n부산 ",
        "password": "hunter22",
    }
    await start(count="2", code="CD", weight="3", **texts)
    first = await started()
    assert first.input == Parcel(weight=3, size=None, password="hunter22")
    given = {"note": None, "at": "2025-02-03T04:05:00.000Z", "cities": ["Busan", "부산"]}
    assert first.conf == given | {"count": 2, "code": "CD"}

    await page.get_by_role("link", name="Run again").click()
    await expect(box("cities")).to_have_value("Busan\n부산")
    assert "hunter22" not in await page.content()
    await start(count="5")
    second = await started()
    assert (second.conf, second.input) == (first.conf | {"count": 5}, first.input)


@on(MEMORY, ON_POSTGRES)
async def test_a_second_signal_or_a_used_run_id_says_that_the_first_stands(serve, page):
    with DAG("d") as dag:
        wait_for_signal("first") >> wait_for_signal("second")
    site = await serve(dag)
    await site.engine.start(dag, run_id="r")
    await sign_in(page, site, "/dags/d?task=second")
    for words in "Sent the signal second.", "the first stands":
        await press(page, "Send signal")
        await says(page, words)
    await page.get_by_role("link", name="Trigger").click()
    await page.get_by_text("More options").click()
    await page.get_by_label("Run id").fill("r")
    await press(page, "Start the run")
    await says(page, "r exists, and the first stands")


@on(MEMORY, SQLITE)
async def test_a_log_is_clean_text_once_and_can_be_searched_whole(serve, page):
    with DAG("d") as dag:
        BashOperator(task_id="a", bash_command="seq -f 'line %g' 12000 | grep --color=always ine")
    site = await serve(dag)
    await site.engine.run(dag)
    await sign_in(page, site, "/dags/d?task=a")
    await expect(page.locator(".lines div").last).to_have_text("line 12000")
    shown = await page.locator(".lines div").count()
    await page.get_by_role("button", name="Show earlier lines").dblclick()
    await expect(page.locator(".lines div")).not_to_have_count(shown)
    lines = await page.locator(".lines div").all_inner_texts()
    assert len(set(lines)) == len(lines) and "\x1b" not in "".join(lines)
    await page.get_by_role("link", name="Open wide").click()
    await expect(page.locator(".lines time").last).to_have_text(re.compile(r"\d\d:\d\d:\d\d$"))
    await page.get_by_label("Search").fill("LINE 250")
    await page.keyboard.press("Enter")
    await expect(page.locator("#found div")).to_have_count(11)
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Download").click()
    assert "line 1\nline 2\n" in (await (await download.value).path()).read_text()
    await page.context.clear_cookies()
    await page.get_by_role("link", name="Download").click()
    await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


@on(SQLITE)
async def test_on_a_phone_with_a_long_id_and_in_another_zone(serve, page):
    with DAG(LONG) as dag:
        EmptyOperator(task_id=LONG)
    site, first = await serve(dag), datetime(2024, 1, 1, tzinfo=UTC)
    for day in range(25):
        await site.engine.run(dag, run_id=f"r{day}", logical_date=first + timedelta(day))
    await page.set_viewport_size({"width": 375, "height": 800})
    tools = await page.context.new_cdp_session(page)
    await tools.send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Seoul"})
    await sign_in(page, site)
    await expect(page.get_by_role("link", name="r24: success")).to_be_in_viewport(ratio=1)
    await page.goto(f"{site.url}/dags/{LONG}/grid")
    await expect(page.get_by_role("link", name=re.compile("^r24,"))).to_be_in_viewport(ratio=0.9)
    await expect(page.get_by_role("rowheader", name=LONG)).to_be_in_viewport(ratio=0.9)
    await expect(page.locator("thead time").last).to_have_text("2024-01-25 09:00")
    await press(page, "Asia/Seoul")
    await expect(page.locator("thead time").last).to_have_text("2024-01-25 00:00")
    for path in "/", "/runs", "/activity", "/settings", f"/dags/{LONG}", f"/dags/{LONG}/tasks":
        await page.goto(site.url + path)
        assert await page.evaluate("document.documentElement.scrollWidth") == 375, path


@on(ON_POSTGRES)
async def test_an_approval_goes_by_the_user_s_name_and_a_viewer_has_no_buttons(serve, page):
    with DAG("d") as dag:
        ApprovalOperator(
            task_id="ship", subject="Ship?", assigned_users=[{"id": "1", "name": "mina"}]
        )
    site = await serve(dag)
    with Store(site.store) as store:
        people = {"vi": "viewer", "bo": "operator", "mina": "operator"}
        tokens = {name: add_user(store, name, role) for name, role in people.items()}
    run = await site.engine.start(dag)
    await sign_in(page, site, "/dags/d?task=ship", tokens["vi"])
    await expect(page.locator("#panel")).to_contain_text("An operator can answer it")
    await expect(page.locator("form[data-api] button")).to_have_count(0)
    for name, words in {"bo": "asks `mina`, not `bo`", "mina": "Answered ship"}.items():
        await press(page, "Sign out")
        await sign_in(page, site, "/dags/d?task=ship", tokens[name])
        await page.get_by_label("Approve").check()
        await press(page, "Answer")
        await expect(page.locator("body")).to_contain_text(words)
    await becomes(page, "ship", "success")
    assert (await run.wait()).result("ship")["responded_by_user"]["name"] == "mina"
    await expect(node(page, "ship")).to_be_visible()


@on(SQLITE)
async def test_a_tick_does_not_carry_over_to_a_new_question(serve, page):
    with DAG("d") as dag:
        ApprovalOperator(task_id="pay", subject="Pay {{ ti.try_number }}?")
    site = await serve(dag)
    run = await site.engine.start(dag, run_id="r")
    await sign_in(page, site, "/dags/d?task=pay")
    await page.get_by_label("Approve").check()
    await run.clear()
    await expect(page.locator("#panel")).to_contain_text("Pay 2?")
    await expect(page.get_by_label("Approve")).not_to_be_checked()
    late = {"task_id": "pay", "chosen_options": ["Approve"], "try_number": 1}
    assert (await site.api.post("/api/dags/d/runs/r/answers", json=late)).status_code == 409
    assert (await site.api.get("/dags/d/panel?task=pay&try=9")).status_code == 404
