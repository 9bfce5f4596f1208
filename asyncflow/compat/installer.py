"""Running pip, or else uv with pip's settings, which uv does not read by itself."""

import configparser
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from asyncflow.core.errors import AsyncflowError

_UV_NAMES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "constraint": "UV_CONSTRAINT",
    "cert": "SSL_CERT_FILE",
}


def install(requirements: Sequence[str]) -> int:
    """Into this environment. Returns the installer's exit code."""
    if find_spec("pip"):
        return subprocess.run([sys.executable, "-m", "pip", "install", *requirements]).returncode
    if not (uv := shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)):
        raise AsyncflowError("Installing needs pip in this environment, or uv on the PATH.")
    settings = _pip_settings()
    # As variables, since an index's address may hold a password.
    given = {name: settings[key] for key, name in _UV_NAMES.items() if key in settings}
    if "extra-index-url" in settings:
        given["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # As pip chooses among its indexes.
    if "find-links" in settings:
        given["UV_FIND_LINKS"] = settings["find-links"].replace(" ", ",")
    words = [uv, "pip", "install", "--python", sys.executable, *requirements]
    words += ["--no-index"] * (settings.get("no-index", "").lower() in ("1", "true", "yes", "on"))
    return subprocess.run(words, env=given | dict(os.environ)).returncode


def _pip_files() -> list[str]:
    """Later ones win."""
    if (named := os.environ.get("PIP_CONFIG_FILE", "")) == os.devnull:
        return []
    mac = "/Library/Application Support/pip"
    shared = [f"{each}/pip" for each in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    own = ["~/.pip", f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/pip", f"~{mac}"]
    folders = [*shared, "/etc", mac, *([] if os.path.exists(named) else own), sys.prefix]
    return [*(os.path.expanduser(f"{folder}/pip.conf") for folder in folders), named]


def _pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser()
    for file in _pip_files():
        try:
            parser.read(file, "utf-8-sig")
        except (configparser.Error, UnicodeError):  # Its message may quote a password.
            raise AsyncflowError(f"pip's settings in {file} cannot be read.") from None
    pairs = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    pairs += [(name[4:], text) for name, text in os.environ.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-"): " ".join(text.split()) for key, text in pairs if text}
