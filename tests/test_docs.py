"""The manual is true: its examples run, its links lead somewhere, and its references are whole."""

import inspect
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
from importlib import import_module

import pytest
import typer

import asyncflow
from asyncflow.cli.app import app
from asyncflow.graph.options import Bounds
from asyncflow.graph.task import ARGUMENT_ALIASES, TASK_OPTIONS
from tests import warm
from tests.support import COMMAND, ROOT, command, write

README, DOCS = ROOT / "README.md", ROOT / "docs"
TUTORIAL = DOCS / "tutorial.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
OPTION = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")
VARIABLE = re.compile(r"\bASYNCFLOW_[A-Z_]+")
RUN_ITS_DAGS = """
import asyncflow
for dag in [value for value in globals().values() if isinstance(value, asyncflow.DAG)]:
    assert "main" in globals() or asyncflow.run(dag).state == "success"
"""


def blocks(page):
    return FENCE.findall(page.read_text("utf-8"))


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def section(name, heading):
    """What stands between that heading of a page and the next one."""
    return re.split(rf"(?m)^#+ {heading}\n", prose(DOCS / name))[1].split("\n#")[0]


def rows(text):
    """The cells of the table rows that begin with code."""
    lines = [line for line in text.splitlines() if line.startswith("| `")]
    return [re.split(r"(?<!\\)\|", line)[1:-1] for line in lines]


def code(text):
    return re.findall(r"`([^`]+)`", text)


def entries(text):
    """From each name in the first column of its tables to the arguments that it is shown with."""
    calls = (each.removeprefix("await ") for row in rows(text) for each in code(row[0]))
    return {call.split("(")[0]: re.findall(r"\w+", call.partition("(")[2]) for call in calls}


def commands_of(group, prefix=""):
    for name, each in group.commands.items():
        if hasattr(each, "commands"):
            yield from commands_of(each, f"{prefix}{name} ")
        else:
            yield prefix + name, each


PROGRAM = typer.main.get_command(app)
COMMANDS = dict(commands_of(PROGRAM))


def options_of(real):
    names = (name for each in real.params for name in (*each.opts, *each.secondary_opts))
    return {name for name in names if name.startswith("-")}


def command_in(words):
    name = words[0] if words[0] in COMMANDS else " ".join(words[:2])
    assert name in COMMANDS
    return name, words[len(name.split()) :]


def run_python(block, folder):
    """From a file, which a task for another Python needs. A comment on a `print` is its output."""
    script = write(folder / "example.py", block + RUN_ITS_DAGS)
    result = warm.run([sys.executable, script], cwd=folder, timeout=100)
    assert (result.returncode, result.stderr) == (0, ""), block
    for said in re.findall(r"print\(.*\)  # (.*)", block):
        assert said in result.stdout.splitlines()


def run_serve(words, folder):
    line = [*COMMAND, *words, "--host", "127.0.0.1", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with warm.start(line, cwd=folder, **pipes) as daemon:
        try:
            assert any("Sign in at" in said for said in daemon.stdout), words
            daemon.terminate()
            daemon.communicate(timeout=60)
        finally:
            daemon.kill()
    assert daemon.returncode == 0, words


def run_shell(block, folder):
    """A block that names a server is only parsed, and so is a line that installs something."""
    for line in block.replace("\\\n", "").splitlines():
        program, *words = shlex.split(line, comments=True) or [""]
        if program == "make":
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text("utf-8")
        if program != "asyncflow":
            continue
        name, arguments = command_in(words)
        COMMANDS[name].make_context(name, arguments)
        if "://" in block or name == "providers install":
            continue
        if name == "serve":
            run_serve(words, folder)
        else:
            result = command(*words, cwd=folder)
            assert result.returncode == 0, (line, result.stderr)


def run_transcript(block, folder):
    line, output = block.split("\n", 1)
    assert command(*shlex.split(line)[2:], cwd=folder).stdout == output


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_tutorial_prints_what_it_shows(tmp_path):
    """Its files are saved under their names, and its commands are typed into one shell."""
    script, shown = ["set -e", "trap 'kill -9 $(jobs -p) 2>/dev/null || true' EXIT"], []
    for language, block in blocks(TUTORIAL):
        if language == "python":
            write(tmp_path / block.split()[1], block)
        elif language == "console":
            for line in block.replace("\\\n", "").replace("8000", "$PORT").splitlines():
                (script if line.startswith("$ ") else shown).append(line.removeprefix("$ "))
        else:
            assert block.startswith("pip install"), "this block would not be run"
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    result = subprocess.run(
        ["bash", "-c", "\n".join([*script, "wait $! || true"])],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "PORT": free_port(), "no_proxy": "127.0.0.1"},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (result.returncode, result.stdout.splitlines()) == (0, shown), result.stderr


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page != TUTORIAL], ids=lambda p: p.name
)
def test_examples_run_in_their_order(page, tmp_path):
    shutil.copytree(ROOT / "dags", tmp_path / "dags")
    for language, block in blocks(page):
        if language == "python":
            run_python(block, tmp_path)
        elif language == "sh":
            run_shell(block, tmp_path)
        elif block.startswith("$ asyncflow "):
            run_transcript(block, tmp_path)
        else:
            assert language in ("ini", "nginx", "text"), "this block would not be run"


@each_page
def test_commands_options_and_variables_in_prose_exist(page):
    for words in [each.split() for each in code(prose(page))]:
        if words[0] == "asyncflow" and words[1:] and words[1] not in options_of(PROGRAM):
            name, arguments = command_in(words[1:])
            assert set(OPTION.findall(" ".join(arguments))) <= options_of(COMMANDS[name])
    assert set(VARIABLE.findall(page.read_text("utf-8"))) <= real_variables()


def links(page):
    for link in re.findall(r"\]\(([^)]+)\)", prose(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", prose(README).split("## The manual")[1])
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def assert_arguments_are_real(shown, function):
    parameters = inspect.signature(function).parameters
    assert shown == [name for name in parameters if name in shown], function


def test_the_api_reference_has_every_public_name():
    real = {name: getattr(asyncflow, name) for name in asyncflow.__all__}
    for module in map(import_module, ("asyncflow.testing", "asyncflow.web")):
        real |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    headings = re.findall(r"(?m)^## (.*)", prose(DOCS / "api.md"))
    listed = entries("".join(section("api.md", heading) for heading in headings))
    assert listed.keys() == real.keys()
    for name, shown in listed.items():
        if shown:
            assert_arguments_are_real(shown, real[name])


def arguments_of(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name for each in parameters if each.kind is not each.VAR_KEYWORD}


def test_the_api_reference_has_every_argument():
    of_a_task = arguments_of(asyncflow.BaseOperator) | TASK_OPTIONS | set(Bounds._fields)
    of_a_task -= ARGUMENT_ALIASES.keys()  # Its signature shows them once `airflow` has offered it.
    assert entries(section("api.md", "Arguments of a task")).keys() == of_a_task
    assert entries(section("api.md", "Arguments of a DAG")).keys() == arguments_of(asyncflow.DAG)
    introduction = section("api.md", "Engine").split("its arguments:")[1].split("\n|")[0]
    assert set(code(introduction)) == arguments_of(asyncflow.Engine)


def test_the_api_reference_has_every_member(store_file):
    with asyncflow.DAG("one") as dag:
        asyncflow.EmptyOperator(task_id="only")
    engine, store = asyncflow.Engine(), asyncflow.Store(store_file)
    store.close()
    for sample in (engine, asyncflow.run(dag), asyncflow.Scheduler(engine), store):
        listed = entries(section("api.md", type(sample).__name__))
        real = {name for name in dir(sample) if not name.startswith("_")}
        # Most of a store's members are for the engine.
        assert listed.keys() == (real & listed.keys() if sample is store else real)
        for name, shown in listed.items():
            if shown:
                assert_arguments_are_real(shown, getattr(sample, name))


def test_the_command_reference_has_every_command_with_its_options():
    shared = set(entries(section("cli.md", "Shared options")))
    assert shared <= options_of(COMMANDS["run"])
    assert options_of(PROGRAM) <= set(OPTION.findall(section("cli.md", "Commands")))
    listed = {
        command_in(usage.split())[0]: set(OPTION.findall(row[1])) - shared
        for row in rows(prose(DOCS / "cli.md"))
        for usage in code(row[0])
        if not usage.startswith("-")
    }
    assert listed == {name: options_of(real) - shared for name, real in COMMANDS.items()}


def test_the_shared_options_name_the_commands_that_take_them():
    for options, takers, _ in rows(section("cli.md", "Shared options")):
        named = {name for name in COMMANDS if {name, name.split()[0]} & set(code(takers))}
        for option in code(options):
            real = {name for name, each in COMMANDS.items() if option in options_of(each)}
            if option == "--store":
                real.remove("bench")  # Its option of that name means something else.
            assert real == (COMMANDS.keys() - named if "All but" in takers else named), option


def test_the_settings_have_every_engine_argument_with_its_option_and_variable():
    table = section("settings.md", "The engine")
    assert entries(table).keys() == arguments_of(asyncflow.Engine)
    parameters = [*COMMANDS["run"].params, *COMMANDS["serve"].params]
    real = {each.opts[0]: [each.envvar] if each.envvar else [] for each in parameters}
    real["--store"] = ["ASYNCFLOW_STORE"]  # Commands read it themselves.
    del real["--ignore-setting"]  # It is not the engine's.
    listed = {option: code(row[3]) for row in rows(table) for option in code(row[2])}
    assert listed.items() <= real.items()
    assert {option for option, variables in real.items() if variables} <= listed.keys()


SOURCE = "".join(path.read_text("utf-8") for path in (ROOT / "asyncflow").rglob("*.py"))


def real_variables():
    of_options = {each.envvar for real in COMMANDS.values() for each in real.params if each.envvar}
    return of_options | set(VARIABLE.findall(SOURCE))


def test_the_settings_have_every_variable():
    listed = set(code(prose(DOCS / "settings.md")))
    of_mail = re.findall(r'\b_setting\("(\w+)"(?:, "(\w+)")?\)', SOURCE)
    named = re.findall(r'environ(?:\.get\(|\[)"([A-Z_]+)"', SOURCE)
    assert of_mail and named
    assert {f"AIRFLOW__{part or 'SMTP'}__{name}" for name, part in of_mail} <= listed
    assert real_variables() | set(named) <= listed


def test_the_settings_have_every_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"].keys() - {"dev"}
    assert entries(section("settings.md", "Extras")).keys() == extras
