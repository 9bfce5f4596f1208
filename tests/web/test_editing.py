"""An edit of a Variable or a Connection keeps the secrets that it was not shown."""

import json

import pytest

from asyncflow import DAG, Connection, Variable, task

with DAG("reader") as reader:
    task(lambda: Variable.get("v", None), task_id="variable")()
    task(lambda: json.loads(Connection.get("db").as_json()), task_id="connection")()

DB, V = "/api/settings/connections/db", "/api/settings/variables/v"
SHOPS = [{"host": "a", "password": "first-one"}, {"host": "b", "password": "second-one"}]


async def test_a_connection_keeps_what_an_edit_leaves_out(serve):
    site = await serve(reader)
    uri = "postgres://ann:hunter22@old:5432/shop?sslmode=require&api_key=abc123"
    await site.api.put(DB, json={"value": uri})
    shown = (await site.api.get(DB)).json()
    assert (shown["login"], shown["port"], shown["password"]) == ("ann", "5432", "***")
    edit = {"host": "new", "extra": shown["extra"].replace("require", "prefer")}
    assert (await site.api.patch(DB, json={"value": edit})).status_code == 200
    found = (await site.engine.run(reader)).result("connection")
    assert json.loads(found.pop("extra")) == {"sslmode": "prefer", "api_key": "abc123"}
    same = {"conn_id": "db", "conn_type": "postgres", "login": "ann", "schema": "shop"}
    assert found == same | {"host": "new", "port": 5432, "password": "hunter22"}

    refused = await site.api.patch(DB, json={"value": {"port": "x", "extra": "{"}})
    assert [each["field"] for each in refused.json()["errors"]] == ["value.port", "value.extra"]
    for method in "PUT", "PATCH":
        refused = await site.api.request(method, DB, json={"value": {"hots": "x"}})
        assert refused.json()["detail"].endswith("no field `hots`. Did you mean `host`?")
    await site.api.patch(DB, json={"drop_password": True})
    assert "password" not in (await site.engine.run(reader)).result("connection")


@pytest.mark.parametrize(
    ("edit", "result"),
    [
        (lambda shops: shops, SHOPS),
        (lambda shops: [shops[0] | {"host": "c"}, shops[1]], [SHOPS[0] | {"host": "c"}, SHOPS[1]]),
        (lambda shops: shops[::-1], None),
        (lambda shops: shops[1:], None),
        (lambda shops: [{"host": "a", "token": "***"}, shops[1]], None),
    ],
)
@pytest.mark.parametrize("serve", ["stored, at the root"], indirect=True)
async def test_a_mask_gives_back_its_own_secret_or_is_refused(serve, edit, result):
    site = await serve(reader)
    await site.api.put(V, json={"value": json.dumps(SHOPS), "description": "Shops"})
    shown = json.loads((await site.api.get(V)).json()["value"])
    assert shown == [each | {"password": "***"} for each in SHOPS]
    answer = await site.api.patch(V, json={"value": json.dumps(edit(shown))})
    assert answer.status_code == (200 if result else 422)
    assert json.loads((await site.engine.run(reader)).result("variable")) == (result or SHOPS)
    assert (await site.api.get(V)).json()["description"] == "Shops"
