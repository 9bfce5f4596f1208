"""The scripts in steps.txt, and the facts that are kept of each line. It needs no asyncflow."""

import json
import re
import shutil
from pathlib import Path

import yaml

HERE = Path(__file__).parent


def scripts(version):
    """The lines of each that are for this major version."""
    _, *parts = re.split(r"(?m)^\[(\w+)\]$", (HERE / "steps.txt").read_text())
    return {
        name: re.findall(rf"(?m)^(?:{version}: )?([a-z].*)$", text)
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


def make_home(home, script):
    shutil.copytree(HERE / "home", home, dirs_exist_ok=True)
    if script == "broken":
        shutil.copy(home / "broken.txt", home / "dags" / "broken.py")


def _data(text, kind):
    """Airflow prints its log and remarks to stdout too. They are prose, and are not kept."""
    start = re.search(r"(?m)^(\[\{|\[\]|- )", text)
    return start and (json.loads if kind == "json" else yaml.safe_load)(text[start.start() :])


def facts(line, code, stdout, home):
    found, stdout = {"code": code}, stdout.replace(str(home), "HOME")
    if kind := re.search(r"(?:-o|--output) (json|yaml)", line):
        found["data"] = _data(stdout, kind[1])
        for row in found["data"] or ():
            if "error" in row:
                row["error"] = row["error"].strip().splitlines()[-1]  # Not its traceback.
    elif "-o plain" in line:
        found["words"] = [each.split() for each in stdout.splitlines()]
    elif line.startswith(("variables get", "version")) and not code:
        found["text"] = stdout
    for file in home.glob("out.*"):
        if not code:
            text = file.read_text()
            found["file"] = text.splitlines() if file.suffix == ".env" else yaml.safe_load(text)
        file.unlink()
    if (seen := home / "seen").exists():
        found["seen"] = [json.loads(each) for each in sorted(seen.read_text().splitlines())]
        seen.unlink()
    return found
