"""Random DAGs as plain data, from which each world builds its own."""

from dataclasses import dataclass, fields, replace

from hypothesis import strategies as st

from asyncflow import TriggerRule

POOLS = {"small": 2, "wide": 1000}
"""Tries that are held take the wide one, so that who gets a slot first decides nothing."""
LONGEST_LIST = 3


@dataclass(frozen=True, repr=False)
class Task:
    task_id: str
    kind: str = "plain"
    """Or list, stream, branch, signal, setup, teardown, caller, receiver or called."""
    above: tuple[str, ...] = ()
    over: int | str | None = None
    """The length of the list that it or its group is mapped over, or the task that makes it."""
    batch: int | None = None
    script: tuple[str, ...] = ("ok",)
    """How its tries end, in turn. Each map index begins one further on."""
    rule: str = "all_success"
    retries: int = 0
    max_failures: int | float | None = None
    on_interrupt: str = "fail"
    pool: str = "wide"
    slots: int = 1
    gated: bool = False
    """Its tries go on until an operation ends them."""

    @property
    def group(self):
        return self.task_id.rpartition(".")[0]

    @property
    def is_held(self):
        """`cancel` waits for teardowns, and the order within a full pool is not promised."""
        return self.gated or (self.kind != "teardown" and self.pool != "small")

    def _repr_pretty_(self, printer, cycle):
        printer.text(repr(self))

    def __repr__(self):
        given = ((each, getattr(self, each.name)) for each in fields(self))
        return f"Task({', '.join(f'{f.name}={v!r}' for f, v in given if v != f.default)})"


@dataclass(frozen=True)
class Sketch:
    dag_id: str
    tasks: tuple[Task, ...]

    def __getitem__(self, task_id):
        return next(each for each in (*self.tasks, RECEIVE) if each.task_id == task_id)

    @property
    def static(self):
        return [each for each in self.tasks if each.kind != "called"]

    def root_of(self, spec):
        """The task that makes the items which reach it."""
        return self.root_of(self[spec.over]) if isinstance(spec.over, str) else spec.task_id

    def of_kind(self, kind):
        return [each for each in self.tasks if each.kind == kind]


RECEIVE = Task("ti.receive", "called")
CROWD = Sketch(
    "crowd", (Task("fill", pool="small", slots=POOLS["small"], gated=True, on_interrupt="rerun"),)
)
PROBE = Sketch("probe", tuple(Task(name, pool=name, slots=size) for name, size in POOLS.items()))

one_of = st.sampled_from
SCRIPTS = st.just(("ok",)) | st.lists(
    one_of(["ok", "fail", "ok", "fail", "skip"]), min_size=1, max_size=3
).map(tuple)
RULES = st.just("all_success") | one_of(
    [str(rule) for rule in TriggerRule if rule != "all_done_setup_success"]
)
MAX_FAILURES = one_of([None, 1, 0, 0.5])


def _task(draw, task_id, kind="plain", above=(), **given):
    if kind == "signal":
        return Task(task_id, kind, above, rule=draw(RULES))
    drawn = {
        "script": draw(SCRIPTS),
        "rule": draw(RULES) if above else "all_success",
        "retries": draw(one_of([0, 0, 1])),
        "gated": draw(one_of([False, False, True])),
        "on_interrupt": draw(one_of(["fail", "fail", "rerun"])),
    }
    return Task(task_id, kind, above, **drawn | given)


def _single(kind):
    return lambda draw, name, above: [_task(draw, name, kind, above)]


def _pooled(draw, name, above):
    slots = draw(one_of([1, POOLS["small"]]))
    return [_task(draw, name, above=above, pool="small", slots=slots, gated=False)]


def _fork(draw, name, above):
    head, sides = f"{name}_branch", (f"{name}_left", f"{name}_right")
    return [
        _task(draw, head, "branch", above),
        *(_task(draw, side, above=(head,)) for side in sides),
        _task(draw, f"{name}_join", above=sides),
    ]


def _bracket(draw, name, above):
    setup, work = f"{name}_setup", f"{name}_work"
    return [
        _task(draw, setup, "setup", above, rule="all_success"),
        _task(draw, work, above=(setup,), rule="all_success"),
        _task(draw, f"{name}_teardown", "teardown", (setup, work), gated=False, rule="all_success"),
    ]


def _chain(draw, name, above):
    first = _task(draw, f"{name}_first", above=above)
    return [first, _task(draw, f"{name}_then", draw(one_of(["plain", "signal"])), (first.task_id,))]


def _caller(draw, name, above):
    kind = draw(one_of(["caller", "receiver"]))
    return [_task(draw, f"{name}_called", "called"), _task(draw, name, kind, above)]


def _stages(draw, name, above):
    stream = _task(draw, f"{name}_stream", "stream", above)
    tasks = [stream]
    for number in range(draw(one_of([1, 2, 3]))):
        over, batch = tasks[-1].task_id, draw(one_of([None, None, 2]))
        most = draw(MAX_FAILURES)
        given = {"over": over, "batch": batch, "rule": "all_success", "max_failures": most}
        tasks.append(_task(draw, f"{name}_stage{number}", above=(over,), **given))
    return tasks


def _mapped(shapes, prefix=""):
    def mapped(draw, name, above):
        kind = draw(one_of([None, None, "list", "list", "stream"]))
        source = [_task(draw, f"{name}_list", kind, above)] if kind else []
        over = source[0].task_id if source else draw(one_of([2, LONGEST_LIST, 1, 0]))
        tasks = draw(one_of(shapes))(draw, name + prefix, (over,) if source else above)
        return source + [
            each
            if each.kind == "called"
            else replace(
                each,
                over=over,
                rule="all_done" if each.rule == "always" else each.rule,
                max_failures=draw(MAX_FAILURES) if each.kind == "plain" and each.is_held else None,
            )
            for each in tasks
        ]

    return mapped


SHAPES = {
    "plain": _single("plain"),
    "mapped": _mapped([_single("plain"), _pooled, _caller]),
    "group": _mapped([_chain, _fork, _bracket], prefix=".in"),
    "signal": _single("signal"),
    "pooled": _pooled,
    "fork": _fork,
    "bracket": _bracket,
    "caller": _caller,
    "stages": _stages,
}


@st.composite
def sketches(draw, dag_id):
    tasks, ends = [], []
    for number, shape in enumerate(draw(st.lists(one_of(list(SHAPES)), min_size=1, max_size=4))):
        above = draw(st.lists(one_of(ends), max_size=2, unique=True)) if ends else ()
        tasks += SHAPES[shape](draw, f"t{number}", tuple(above))
        ends.append([each for each in tasks if each.kind != "teardown"][-1].task_id)
    return Sketch(dag_id, tuple(tasks))
