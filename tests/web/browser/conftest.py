"""A module's tests share a browser, and so a loop. Each has a context of its own."""

import asyncio
from contextlib import suppress

import pytest_asyncio

from benchmarks.hosting import chromium
from tests.programs import need
from tests.web.conftest import SETUPS, serving


@pytest_asyncio.fixture(params=SETUPS, loop_scope="module")
async def serve(request, tmp_path):
    async with serving(request, tmp_path) as serve:
        yield serve


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(pytestconfig):
    need("Chromium", pytestconfig)
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    page, errors = await browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("response", lambda answer: answer.status == 500 and errors.append(answer.url))
    page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    yield page
    for context in browser.contexts:
        # Chromium at times never answers. What is left then goes with the browser.
        with suppress(TimeoutError):
            await asyncio.wait_for(context.close(), 10)
    assert errors == []
