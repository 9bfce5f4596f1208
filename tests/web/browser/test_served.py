"""In a browser, against the command: files that change, a restart, and nginx with TLS."""

import asyncio
import os
import re
import socket
import subprocess
from types import SimpleNamespace

import httpx
import pytest
from playwright.async_api import expect

from benchmarks.hosting import TOKEN
from tests.programs import need, nginx
from tests.support import COMMAND, ROOT, eventually, write
from tests.web.browser.browsing import becomes, node, press, says, sign_in

pytestmark = pytest.mark.asyncio(loop_scope="module")

DAG_FILE = """
    from asyncflow import DAG, task, wait_for_signal

    with DAG("d"):
        @task
        def first():
            print("in a worker")

        first() >> wait_for_signal("go")
    """


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def site(tmp_path, spawn, store, monkeypatch):
    async def start(*options):
        words = "serve", "dags", "--port", port, "--store", store, "--executor", "process"
        served.process = spawn(COMMAND, *words, *options)
        await eventually(lambda: answers(port))
        async with httpx.AsyncClient(trust_env=False) as client:
            while not (await client.get(f"http://127.0.0.1:{port}/health")).is_success:
                await asyncio.sleep(0.05)

    monkeypatch.setenv("ASYNCFLOW_TOKEN", TOKEN)
    port, file = free_port(), write(tmp_path / "dags" / "d.py", DAG_FILE)
    served = SimpleNamespace(url=f"http://127.0.0.1:{port}", port=port, file=file, start=start)
    return served


async def trigger(page):
    await page.get_by_role("link", name="Trigger d").click()
    await page.wait_for_load_state()  # Its script sends the form.
    await press(page, "Start the run")
    await becomes(page, "go", "up_for_reschedule")


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_the_page_recovers_from_a_restart(site, page):
    await site.start()
    await sign_in(page, site)
    await trigger(page)
    await node(page, "first").click()
    await expect(page.get_by_role("log")).to_contain_text("in a worker")
    site.process.terminate()
    await asyncio.to_thread(site.process.wait)
    await expect(page.locator("#offline")).to_contain_text(re.compile("Not live|does not answer"))
    await node(page, "go").click()
    await expect(page.locator("#panel")).to_have_text("The server does not answer.")
    await page.route("**/live/**", lambda route: route.fulfill(status=503), times=2)
    await site.start()
    await press(page, "Send signal")
    await becomes(page, "go", "success")
    await expect(page.locator("#offline")).to_be_empty()


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
async def test_open_pages_follow_a_file(site, page):
    await site.start()
    await sign_in(page, site)
    await trigger(page)
    await press(page, "Cancel run")
    await expect(page.locator("dialog li")).to_have_text(["go"])
    await press(page.locator("dialog"), "Cancel run")
    await says(page, "Cancelled the run.")
    write(site.file, DAG_FILE.replace('"d")', '"d", description="grown")') + "    task(int)()")
    await expect(page.locator("#head")).to_contain_text("grown")
    await node(page, "go").click()
    await press(page.locator("#panel"), "Clear")
    await expect(page.locator("dialog li")).to_have_text(["go", "int"])
    await press(page.locator("dialog"), "Clear")
    await becomes(page, "int", "success")

    write(site.file, "from asyncflow import DAG\nwith DAG(\n")
    await expect(page.locator("#notices")).to_contain_text("SyntaxError")
    await page.goto(site.url)
    await expect(page.get_by_role("link", name="1 file that does not load")).to_be_visible()
    site.file.unlink()
    await expect(page.locator("#broken")).to_have_count(0)
    await expect(page.locator('[data-key="d"] .problem')).to_contain_text("`d`")
    await page.goto(f"{site.url}/dags/d/source")
    assert "Errno" not in await page.content()


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@pytest.mark.parametrize("ending", ["", "/"], ids=["prefix kept", "prefix taken off"])
async def test_the_manual_s_nginx(site, page, spawn, tmp_path, pytestconfig, ending):
    need("nginx", pytestconfig)
    port, manual = free_port(), (ROOT / "docs" / "deploy.md").read_text()
    server = re.search(r"```nginx\n(.*?)```", manual, re.S)[1].replace("/etc/flows", str(tmp_path))
    server = server.replace("443", f"127.0.0.1:{port}").replace("8080", f"{site.port}{ending}")
    folders = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    own = "".join(f"{name}_temp_path {name};" for name in folders) + "access_log off;"
    whole = f"daemon off; master_process off; pid pid; events {{}} http {{ {own} {server} }}"
    new_key = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -keyout key.pem"
    subprocess.run([*new_key.split(), "-out", "certificate.pem"], cwd=tmp_path, check=True)
    spawn([nginx()], "-p", tmp_path, "-e", os.devnull, "-c", write(tmp_path / "nginx.conf", whole))
    await site.start("--root-path", "/flows")
    await eventually(lambda: answers(port))

    context = await page.context.browser.new_context(ignore_https_errors=True)
    page, site.url = await context.new_page(), f"https://127.0.0.1:{port}/flows"
    await sign_in(page, site, "/?sort=last")
    assert page.url == f"{site.url}/?sort=last"
    (cookie,) = await context.cookies()
    assert (cookie["secure"], cookie["path"]) == (True, "/flows")
    await trigger(page)
    assert (await page.goto(site.url)).ok
    await press(page, "Sign out")
    await page.wait_for_url(f"{site.url}/sign-in")
