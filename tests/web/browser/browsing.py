"""What a person does in the browser."""

from playwright.async_api import expect

from benchmarks.hosting import TOKEN

expect.set_options(timeout=20_000)


async def sign_in(page, site, path="/", token=TOKEN):
    await page.goto(site.url + path)
    if "sign-in" in page.url:  # A host's own `authenticate` needs none.
        await page.get_by_label("Token").fill(token)
        await page.get_by_role("button", name="Sign in").click()
        await page.wait_for_url(lambda url: "sign-in" not in url)


def node(page, task_id):
    return page.locator(f'[data-task="{task_id}"]')


def becomes(page, task_id, state):
    return expect(node(page, task_id)).to_have_attribute("data-state", state)


def press(within, name):
    return within.get_by_role("button", name=name, exact=True).click()


def says(page, words):
    return expect(page.locator("#toast")).to_contain_text(words)
