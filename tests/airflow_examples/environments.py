"""A virtual environment for each Airflow and one for us, made again when its pins change."""

import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
VERSIONS = ("2.11.2", "3.3.2")
REQUIREMENTS = {
    # Without virtualenv, Airflow 2's examples leave out the tasks that need it.
    "2.11.2": ["apache-airflow==2.11.2", "virtualenv"],
    "3.3.2": ["apache-airflow==3.3.2", "apache-airflow-providers-standard==1.22.1"],
    # The examples use the first three, which come with Airflow. uv installs the providers.
    "asyncflow": ["--editable", str(CHECKOUT), "dill", "httpx", "requests", "uv"],
}
PROVIDERS = ["common-compat"]
"""The standard provider's examples import from it."""


def python_of(name: str, home: Path) -> Path:
    folder, requirements = home / "environments" / name, REQUIREMENTS[name]
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    wanted = "\n".join([sys.version, *requirements])
    if name == "asyncflow":
        wanted += f"\n{PROVIDERS}\n" + (CHECKOUT / "pyproject.toml").read_text("utf-8")
    if python.exists() and receipt.exists() and receipt.read_text("utf-8") == wanted:
        return python
    uv = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
    if not uv:
        sys.exit("This needs uv, which `pip install '.[dev]'` installs.")
    print(f"Installing {name}", file=sys.stderr)
    create = [uv, "venv", "--quiet", "--clear", "--python", sys.executable, folder]
    install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", python]
    subprocess.run(create, check=True)
    subprocess.run([*install, *requirements], check=True)
    if name == "asyncflow":
        providers = [python, "-m", "asyncflow", "providers", "install", *PROVIDERS]
        subprocess.run(providers, check=True)
    receipt.write_text(wanted, "utf-8")
    return python
