"""Installing providers without Airflow, which they all ask for.

An empty package of Airflow's name answers them. It asks in turn for what they use without saying.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from asyncflow.compat.providers import PREFIX
from asyncflow.compat.versions import AIRFLOW_VERSION
from asyncflow.core.errors import ArgumentError, AsyncflowError

_TAKEN_FOR_GRANTED = (
    "attrs deprecated packaging python-slugify pytz requests sqlalchemy tabulate tenacity"
)
_PLACEHOLDERS = {
    "apache-airflow": (AIRFLOW_VERSION, _TAKEN_FOR_GRANTED.split()),
    f"{PREFIX}standard": ("1.22.1", []),
}


def install_providers(names: Sequence[str]) -> int:
    """Into this environment, with uv or else pip. Returns the installer's exit code."""
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*(\[[\w,.-]+\])?([<>=!~][\w.*<>=!~,]+)?", name):
            raise ArgumentError(f"{name!r} is no provider, such as postgres or amazon==9.39.0.")
    wanted = [PREFIX + name.removeprefix(PREFIX) for name in names]
    present = {(each.name or "").lower().replace("_", "-") for each in distributions()}
    uv = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)
    if not (uv or find_spec("pip")):
        raise AsyncflowError("Installing needs uv on the PATH, or pip in this environment.")
    installer = (
        [uv, "pip", "install", "--python", sys.executable]
        if uv
        else [sys.executable, "-m", "pip", "install"]
    )
    with tempfile.TemporaryDirectory() as folder:
        wheels = [_placeholder(Path(folder), name) for name in _PLACEHOLDERS if name not in present]
        return subprocess.run([*installer, *wheels, *wanted]).returncode


def _placeholder(folder: Path, name: str) -> str:
    version, needs = _PLACEHOLDERS[name]
    stem = f"{name.replace('-', '_')}-{version}+asyncflow"
    facts = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}+asyncflow"]
    facts += ["Summary: An empty placeholder, as asyncflow stands in for this package."]
    files = {
        "METADATA": [*facts, *(f"Requires-Dist: {need}" for need in needs)],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "RECORD": [f"{stem}.dist-info/{file},," for file in ("METADATA", "WHEEL", "RECORD")],
    }
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for file, lines in files.items():
            wheel.writestr(f"{stem}.dist-info/{file}", "\n".join(lines) + "\n")
    return str(path)
