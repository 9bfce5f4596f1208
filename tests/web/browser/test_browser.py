import asyncio
import re
from dataclasses import dataclass
from datetime import datetime

import pytest
from fastapi.responses import HTMLResponse
from playwright.async_api import expect

from asyncflow import (
    DAG,
    ApprovalOperator,
    EmptyOperator,
    Label,
    Param,
    TaskGroup,
    TriggerDagRunOperator,
    Variable,
    task,
    wait_for_signal,
)
from benchmarks.hosting import hosted
from tests.web.browser.browsing import becomes, node, press, sign_in
from tests.web.conftest import IN_MEMORY_AND_STORED


@dataclass
class Order:
    item: str
    count: int = 1


pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.parametrize("serve", IN_MEMORY_AND_STORED, indirect=True),
]


async def test_from_signing_in_to_a_mended_run(serve, page):
    go_on, is_mended = asyncio.Event(), []
    params = {"size": Param("small", enum=["small", "big"]), "n": Param(1, type="integer")}
    with DAG("parcel", params=params | {"city": "", "left": [1]}) as dag:

        @task.branch
        async def route(params):
            print("첫 줄")
            await go_on.wait()
            print("second line")
            return params["size"]

        @task
        def big(params):
            assert is_mended
            return params["n"] + 1

        route() >> [EmptyOperator(task_id="small"), large := big()]
        large >> EmptyOperator(task_id="end")

    site = await serve(dag)
    await sign_in(page, site)
    await page.get_by_role("link", name="Trigger parcel").click()
    await page.wait_for_url(re.compile("trigger"))
    await page.get_by_label("size").select_option("big")
    await page.get_by_label("n", exact=True).fill(str(2**53 + 1))
    await page.get_by_label("city").fill("부산")
    await press(page, "Start the run")
    await becomes(page, "route", "running")
    await becomes(page, "small", "waiting")
    await node(page, "route").click()
    await expect(page.get_by_role("log")).to_contain_text("첫 줄")
    go_on.set()
    await becomes(page, "small", "skipped")
    await expect(page.get_by_role("log")).to_contain_text("second line")

    await becomes(page, "big", "failed")
    await node(page, "big").click()
    await expect(page.get_by_role("log")).to_contain_text("AssertionError")
    is_mended.append(True)
    await press(page.locator("#panel"), "Clear")
    await expect(page.locator("dialog li")).to_have_text(["big", "end"])
    await press(page.locator("dialog"), "Clear")
    await becomes(page, "end", "success")
    await expect(page.locator("#run-state")).to_contain_text("success")
    await expect(page.locator("#xcoms")).to_contain_text(str(2**53 + 2))

    await page.reload()  # The address alone gives the same view.
    await page.get_by_role("link", name="Try 1").click()
    await expect(page.get_by_role("log")).to_contain_text("AssertionError")
    (listed,) = (await site.api.get("/api/dags/parcel/runs")).json()["items"]
    run = await site.engine.get_run(dag, listed["run_id"])
    assert run.conf == {"size": "big", "n": 2**53 + 1, "city": "부산"}


async def test_an_approval_a_signal_and_the_way_into_a_triggered_run(serve, page):
    with DAG("child") as child:
        EmptyOperator(task_id="inner")
    with DAG("release") as dag:
        (
            ApprovalOperator(task_id="ask", subject="Ship it?", params={"percent": 10})
            >> wait_for_signal("paid")
            >> TriggerDagRunOperator(task_id="go", trigger_dag_id="child")
        )
    site = await serve(dag, child)
    run = await site.engine.start(dag)
    await sign_in(page, site, "/dags/release?task=ask")
    await page.get_by_label("percent").fill("50")
    await page.get_by_label("Approve").check()
    await press(page, "Answer")
    await becomes(page, "ask", "success")
    await node(page, "paid").press("Enter")
    await page.get_by_label("Value").fill("{oops")
    await press(page, "Send signal")
    await expect(page.get_by_role("alert")).to_contain_text("not JSON")
    await page.get_by_label("Value").fill('{"won": 9}')
    await press(page, "Send signal")
    await becomes(page, "go", "success")
    await node(page, "go").click()
    await page.get_by_role("link", name="Open the run of child").click()
    await becomes(page, "inner", "success")
    await site.engine.run(child, run_id="newer")
    await page.get_by_role("link", name="Open the newer run").click()
    await expect(page.locator(".menu summary")).to_have_text("newer")
    assert (run.result("ask")["params_input"], run.result("paid")) == ({"percent": 50}, {"won": 9})


async def test_groups_fold_and_a_mapped_task_has_counts(serve, page):
    @task
    def invert(n):
        return 1 / n

    with DAG("nested") as dag, TaskGroup("outer", tooltip="All of it"), TaskGroup("inner"):
        invert.expand(n=list(range(60)))
    site = await serve(dag)
    await site.engine.run(dag)
    await sign_in(page, site, "/dags/nested")
    mapped = node(page, "outer.inner.invert")
    await expect(mapped).to_contain_text("✓ 59  ✕ 1")
    await expect(page.locator(".group title")).to_have_text("All of it")
    await mapped.click()
    await page.get_by_role("link", name="Next").click()
    await page.get_by_role("link", name="invert[59]").click()
    await expect(page.locator("#xcoms")).to_contain_text("0.0169")
    await page.keyboard.press("Escape")
    await expect(page.locator("#panel")).to_be_hidden()
    before = await page.locator("#world").get_attribute("transform")
    await page.keyboard.press("+")
    await expect(page.locator("#world")).not_to_have_attribute("transform", before)
    await page.locator('[data-group="outer.inner"]').click()
    await expect(page.locator('.node[data-group="outer.inner"]')).to_have_attribute(
        "data-state", "failed"
    )
    await expect(mapped).to_have_count(0)


async def test_text_stays_text_on_every_page(serve, page):
    evil = '</text></svg></title></pre></textarea>"><img id=evil src=x>\\N'
    with DAG("evil", evil, tags=[evil], doc_md=evil, params={evil: Param(evil, evil)}) as dag:

        @task(doc_md=f"{evil} [a](javascript:alert(1))", owner=evil, map_index_template=evil)
        def say(text, ti):
            print(text, "\udcff")
            ti.xcom_push(text, text)
            raise ValueError(text + "\udcff")

        with TaskGroup("g", tooltip=evil):
            first = EmptyOperator(task_id="first")
        first >> Label(evil) >> say.expand(text=[evil])
    site = await serve(dag)
    await site.engine.run(dag, conf={"more": evil})
    await sign_in(page, site)
    views = ["/grid", "/timeline", "/tasks", "/source", "/trigger", "?task=say&index=0"]
    for path in ["/", *(f"/dags/evil{view}" for view in views)]:
        assert (await page.goto(site.url + path)).status == 200
        if "?" in path:
            await expect(page.get_by_role("log").locator(".lines")).to_contain_text(evil)
        await expect(page.locator("main")).to_contain_text("<img id=evil")
        await expect(page.locator("#evil, [href^=javascript]")).to_have_count(0)


async def test_the_list_and_the_grid_are_live_and_a_schedule_pauses_and_backfills(serve, page):
    with DAG(
        "daily", schedule="@daily", start_date=datetime(2024, 1, 1), is_paused_upon_creation=True
    ) as dag:
        EmptyOperator(task_id="a")
    with DAG("later", schedule="@daily", start_date=datetime(2999, 1, 1), tags=["판매"]) as later:
        EmptyOperator(task_id="a")
    site = await serve(dag, later)
    await sign_in(page, site)
    await site.engine.run(later, run_id="first")
    await expect(page.get_by_role("link", name="first: success")).to_be_visible()
    await page.get_by_role("link", name="판매").click()
    await page.wait_for_url(re.compile("tag="))
    await expect(page.locator("a.name")).to_have_text(["later"])
    await page.get_by_role("switch").click()
    await expect(page.get_by_role("switch")).not_to_be_checked()
    assert (await site.api.get("/api/dags/later")).json()["is_paused"] is True

    await page.goto(f"{site.url}/dags/daily/backfill")
    await page.get_by_label("First").fill("2024-01-01")
    await page.get_by_label("Last").fill("2024-01-03")
    await press(page.locator("main"), "Backfill")
    await expect(page.locator("dialog h2")).to_have_text("The range has 3 runs")
    async with page.expect_event("load"):
        await press(page.locator("dialog"), "Backfill")
    await expect(page.locator("#region")).to_contain_text("3 of 3 runs have ended")
    await page.get_by_role("link", name="Grid").click()
    await site.engine.run(dag)
    await expect(page.get_by_role("link", name=re.compile("^a: success"))).to_have_count(4)


async def test_unpausing_first_says_how_many_runs_it_makes(serve, page):
    dates = {"start_date": datetime(2024, 1, 1), "end_date": datetime(2024, 1, 3)}
    with DAG("d", schedule="@daily", catchup=True, is_paused_upon_creation=True, **dates) as dag:
        EmptyOperator(task_id="a")
    site = await serve(dag)
    devtools = await page.context.new_cdp_session(page)
    await devtools.send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Seoul"})
    await sign_in(page, site)
    await page.get_by_role("switch").click()
    await expect(page.locator("dialog h2")).to_contain_text("3 runs, from 2024-01-01 09:00:00")
    assert (await site.api.get("/api/dags/d")).json()["is_paused"] is True
    await press(page.locator("dialog"), "Unpause")
    await expect(page.get_by_role("link", name=re.compile(": success"))).to_have_count(3)


async def test_a_paused_dag_without_a_schedule_is_unpaused_on_its_page(serve, page):
    site = await serve(DAG("d", is_paused_upon_creation=True))
    await sign_in(page, site, "/dags/d")
    await page.get_by_role("switch").click()
    await expect(page.get_by_role("switch")).to_have_count(0)
    assert (await site.api.get("/api/dags/d")).json()["is_paused"] is False


async def test_names_in_a_reason_are_code_and_markup_stays_text(serve, page):
    with DAG("d") as dag:

        @task
        async def fail():
            raise ValueError("`<b>key</b>` is <i>bad</i>")

        fail()
    site = await serve(dag)
    await site.engine.run(dag, run_id="r")
    await sign_in(page, site, "/dags/d/tasks?run=r")
    await expect(page.locator("#run-reason code")).to_have_text("fail")
    await expect(page.locator(".instances code")).to_have_text("<b>key</b>")
    await expect(page.locator(".instances")).to_contain_text("is <i>bad</i>")


async def test_a_typed_input_and_settings(serve, page):
    with DAG("order", input=Order) as dag:

        @task
        def price(order):
            return order.item, order.count, Variable.get("shop/rate")

        price(dag.input)
    site = await serve(dag)
    await sign_in(page, site, "/settings")
    form = page.locator("#variables")
    await form.get_by_label("Name").fill("shop/rate")
    await form.get_by_label("Value").fill("twelve")
    async with page.expect_event("load"):
        await press(form, "Set")
    await expect(form.locator(".name")).to_have_text("shop/rate")
    await expect(form.locator("code")).to_have_text("twelve")
    await page.goto(f"{site.url}/dags/order/trigger")
    await page.get_by_label("Item").fill("tea")
    await press(page, "Start the run")
    await becomes(page, "price", "success")
    await node(page, "price").click()
    await expect(page.locator("#xcoms")).to_contain_text("('tea', 1, 'twelve')")


async def test_a_page_of_another_origin_changes_nothing(serve, page):
    with DAG("target") as dag:
        EmptyOperator(task_id="a")
    site = await serve(dag)
    await sign_in(page, site)
    form = f'<form method="post" action="{site.url}/api/dags/target/runs"><button>Go</button>'
    async with hosted(HTMLResponse(form)) as elsewhere:  # Another port gets the same cookies.
        await page.goto(elsewhere)
        await press(page, "Go")
        await expect(page.locator("body")).to_contain_text("another origin")
    assert (await site.api.get("/api/dags/target/runs")).json()["items"] == []


async def test_nothing_lies_beyond_the_edge_of_a_phone(serve, page):
    with DAG(
        "customer_orders_nightly_export", schedule="@daily", start_date=datetime(2999, 1, 1)
    ) as dag:
        EmptyOperator(task_id="extract_orders_from_the_database")
    site = await serve(dag)
    await site.engine.run(dag)
    await page.set_viewport_size({"width": 390, "height": 760})
    await sign_in(page, site)
    spill = "boxes => Math.max(...boxes.map(box => box.scrollWidth - box.clientWidth))"
    for path in ("/", "/settings", f"/dags/{dag.dag_id}/timeline", f"/dags/{dag.dag_id}/tasks"):
        await page.goto(site.url + path)
        assert await page.locator("html, .card").evaluate_all(spill) == 0, path
    await page.get_by_label("Choose a run").click()
    assert await page.locator("html").evaluate_all(spill) == 0
