"""A stored Pydantic value comes back exactly, through its changed model, or not at all."""

import sys
import textwrap
from types import ModuleType

import pytest

from asyncflow import DAG, AsyncflowError, Engine, task, wait_for_signal
from tests.support import run_once, stored_bytes

HEAD = """
import dataclasses, functools, ipaddress, re, threading, typing, uuid
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, TypeVar
import msgspec, pydantic, pydantic.v1 as v1
from pydantic import *
from pydantic.alias_generators import to_camel
T = TypeVar("T")
Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
"""
KINDS = {
    "a validator": "class M(BaseModel): cents: Cents\nmake = lambda: M(cents=3)",
    "model_post_init": """
        class M(BaseModel):
            log: list[str] = []
            def model_post_init(self, _): self.log.append("made")
        make = M
    """,
    "aliases": """
        class M(BaseModel, alias_generator=to_camel, extra="allow", frozen=True):
            user_name: str
            cls: int = Field(1, exclude=True)
        make = lambda: M(userName="a", user_name="an extra", more=(1,))
    """,
    "a root": "class M(RootModel[list[Cents]]): pass\nmake = lambda: M([1, 2])",
    "generic": """
        class Item(BaseModel): cents: Cents
        class Page(BaseModel, Generic[T]): items: list[T]
        make = lambda: [Page[Item](items=[{"cents": 1}]), Page[list[Item] | None](items=[None])]
    """,
    "made at run time": "M = create_model('M', cents=(Cents, ...))\nmake = lambda: M(cents=1)",
    "recursive": """
        class M(BaseModel):
            cents: Cents
            next: "M | None" = None
        make = lambda: M(cents=1, next={"cents": 2})
    """,
    "a cached property": """
        class M(BaseModel):
            cents: Cents
            @functools.cached_property
            def lock(self): return threading.Lock()
            def __eq__(self, other): return self.cents == other.cents
        make = lambda: (m := M(cents=1)).lock and m
    """,
    "private attributes": """
        class M(BaseModel):
            _lock: Any = PrivateAttr(default_factory=threading.Lock)
            _count: int = 0
            def __eq__(self, other): return (self._count, self._lock.locked()) == (5, False)
        def make():
            (m := M())._count = 5
            return m
    """,
    "its own types": """
        class M(BaseModel):
            url: HttpUrl
            ip: IPvAnyAddress
            pattern: re.Pattern
            key: SecretStr
            cents: Cents
            size: ByteSize = Field("1KB", validate_default=True)
        make = lambda: M(url="https://example.org", ip="::1", pattern="a+", key="hunter2", cents=1)
    """,
    "types with no form": """
        class M(BaseModel):
            size: ByteSize
            note: str = ""
        make = lambda: M(size="1kb")
    """,
    "a dataclass": """
        @pydantic.dataclasses.dataclass(frozen=True, slots=True)
        class M: cents: Cents
        make = lambda: M(1)
    """,
    "version 1": """
        class M(v1.BaseModel, extra="allow"):
            cents: int = v1.Field(alias="euros")
            @v1.validator("cents", allow_reuse=True)
            def convert(cls, value): return value * 100
        make = lambda: M(euros=1, more=[2])
    """,
    "a struct": """
        class M(msgspec.Struct):
            cents: int
            def __post_init__(self): self.cents *= 100
        make = lambda: M(1)
    """,
}


@pytest.fixture
def deploy(monkeypatch):
    def deploy(text):
        monkeypatch.setitem(sys.modules, "shop", module := ModuleType("shop"))
        exec(HEAD + textwrap.dedent(text), vars(module))
        return module

    return deploy


def making(module):
    with DAG("d") as dag:
        task(lambda: module.make(), task_id="make")()
    return dag


async def stored_result(store):
    async with Engine(store=store) as engine:
        return (await engine.get_run("d", "r")).result("make")


async def store_result(store, module):
    async with Engine(store=store) as engine:
        return (await engine.run(making(module), run_id="r")).result("make")


def facts(value):
    given = getattr(type(value), "model_fields", None) is not None and value.model_fields_set
    return value, repr(value), given


@pytest.mark.parametrize("text", KINDS.values(), ids=KINDS)
async def test_an_unchanged_model_gives_the_same_value(store_file, deploy, text):
    assert facts(await store_result(store_file, old := deploy(text))) == facts(old.make())
    assert b"hunter2" not in stored_bytes(store_file)
    new = deploy(text)
    assert facts(await stored_result(store_file)) == facts(new.make())


@pytest.mark.parametrize("kind", ["a validator", "generic", "a dataclass", "version 1"])
async def test_it_reaches_a_worker_and_comes_back(deploy, kind):
    module = deploy(KINDS[kind])
    del sys.modules["shop"]  # So its classes are like a script's, which a worker cannot import.
    with DAG("d") as dag:
        task(lambda value: value, task_id="echo", executor="process")(
            task(module.make, task_id="make")()
        )
    assert repr((await run_once(dag)).result("echo")) == repr(module.make())


OLD = """
    class M(BaseModel):
        discount: int
        total: float
        note: str = None
    make = lambda: M(discount=30, total=9.5)
"""
MIGRATES = """
    class M(BaseModel):
        percent: int = 0
        total: Decimal
        note: str = None
        added: bool = False
        @model_validator(mode="before")
        @classmethod
        def migrate(cls, data): return {"percent": data.pop("discount", 0)} | data
"""
IN_CENTS = "class M(BaseModel):\n cents: Cents\n %s\nmake = lambda: M(cents=3)"
AS_DATACLASS = "@pydantic.dataclasses.dataclass\nclass M: %s\nmake = lambda: M(3)"
AS_VERSION_1 = "class M(v1.BaseModel): %s\nmake = lambda: M(a=3)"
CONVERTING = {
    "model_post_init": "class M(BaseModel):\n a: int\n %s\n def model_post_init(self, _): ",
    "a dataclass": "@dataclass\nclass M:\n a: int\n %s\n def __post_init__(self): ",
    "Pydantic's": "@pydantic.dataclasses.dataclass\nclass M:\n a: int\n %s\n"
    " def __post_init__(self): ",
    "a struct": "class M(msgspec.Struct):\n a: int\n %s\n def __post_init__(self): ",
}
CONVERTING = {
    name: f"{text}self.a *= 100\nmake = lambda: M(a=3)" for name, text in CONVERTING.items()
}
CONVERTING["__init__"] = (
    "class M(BaseModel):\n a: int\n %s\n def __init__(self, a): super().__init__(a=a * 100)\n"
    "make = lambda: M(3)"
)
DECODING = "class M(BaseModel):\n a: %s\n %s\nmake = lambda: M(a=%r)"
NUMBERED = "import enum\nE = enum.%s('E', %r, module='shop')\nmake = lambda: %s"
CHANGES = {
    **{
        f"a new field beside {name}": (text % "", text % "b: int = 1", "M(a=300, b=1)")
        for name, text in CONVERTING.items()
    },
    "a new field beside base64": (
        *(DECODING % ("Base64Bytes", new, b"WVdKag==") for new in ("", "b: int = 1")),
        "M(a=b'YWJj', b=1)",
    ),
    "renumbered members": (*(NUMBERED % ("Enum", m, "E.b") for m in ("a b", "c a b")), "<E.b: 3>"),
    "members that are text": (
        *(NUMBERED % ("StrEnum", m, "E.b") for m in ("b", "a b")),
        "<E.b: 'b'>",
    ),
    "renumbered flags": (
        *(NUMBERED % ("Flag", names, "E.a | E.b") for names in ("a b", "c a b")),
        "<E.a|b: 6>",
    ),
    "a migration": (OLD, MIGRATES, "M(percent=30, total=Decimal('9.5'), note=None, added=False)"),
    "a field is gone": (OLD, "class M(BaseModel): total: float", "M(total=9.5)"),
    "renamed, with an alias": (
        OLD,
        "class M(BaseModel): percent: int = Field(0, validation_alias='discount')",
        "M(percent=30)",
    ),
    "a first validator": (OLD, "class M(BaseModel): discount: Cents", "M(discount=3000)"),
    "a new field beside a validator": (IN_CENTS % "", IN_CENTS % "b: int = 1", "M(cents=300, b=1)"),
    "a dataclass's type": (AS_DATACLASS % "a: int", AS_DATACLASS % "a: float", "M(a=3.0)"),
    "a type in version 1": (AS_VERSION_1 % "a: int", AS_VERSION_1 % "a: str", "M(a='3')"),
}
REFUSALS = {
    "a member is gone": (*(NUMBERED % ("Enum", m, "E.a") for m in ("a b", "b")), "no member `a`"),
    "JSON": (*(DECODING % ("Json", new, '"12"') for new in ("", "b: int = 1")), "a second time"),
    "a new field made from a converted one": (
        CONVERTING["a dataclass"] % "",
        (CONVERTING["a dataclass"] % "b: int = 0").replace("*= 100", "*= 100; self.b = self.a"),
        "changed twice",
    ),
    "renamed": (OLD, OLD.replace("discount: int", "percent: int = 0"), "`percent` would get"),
    "a new constraint": (OLD, OLD.replace(": int", ": int = Field(lt=10)"), "less than 10"),
    "a required field": (OLD, OLD.replace("note: str = None", "due: int"), "`due`: Field required"),
    "another validator": (
        IN_CENTS % "",
        (IN_CENTS % "").replace("Cents", "Annotated[int, AfterValidator(lambda n: n * 99)]"),
        "a second time",
    ),
    "renamed in a dataclass": (AS_DATACLASS % "a: int", AS_DATACLASS % "b: int = 0", "`b` would"),
    "renamed in version 1": (AS_VERSION_1 % "a: int", AS_VERSION_1 % "b: int = 0", "`b` would"),
    "renamed beside a type with no form": (
        "class M(BaseModel): a: ImportString\nmake = lambda: M(a='math.sin')",
        "class M(BaseModel): b: ImportString = None",
        "`b` would",
    ),
}


@pytest.mark.parametrize(("old", "new", "expected"), CHANGES.values(), ids=CHANGES)
async def test_a_changed_one_goes_through_its_validation(store_file, deploy, old, new, expected):
    await store_result(store_file, deploy(old))
    deploy(new)
    assert repr(await stored_result(store_file)) == expected


@pytest.mark.parametrize(("old", "new", "words"), REFUSALS.values(), ids=REFUSALS)
async def test_or_else_its_run_is_held(store_file, deploy, old, new, words):
    dag = making(deploy(old))
    dag.get_task("make") >> wait_for_signal("go", dag=dag)
    async with Engine(store=store_file) as engine:
        await (await engine.start(dag, run_id="r")).wait("make")
    deploy(new)
    async with Engine(store=store_file) as engine:
        run = await engine.run(dag, run_id="r")
        assert run.state == "held" and words in run.reason
        with pytest.raises(AsyncflowError, match="cannot be read"):
            run.result("make")
