"""Compare asyncflow with real Airflow on the example DAGs that ship in Airflow's wheels."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.airflow_examples.comparing import compare, report
from tests.airflow_examples.environments import CHECKOUT, VERSIONS, python_of


def record(python: Path, side: str, folder: Path, *more: object) -> None:
    """No setting of the caller's Airflow or asyncflow reaches it."""
    (folder / "tmp").mkdir(parents=True, exist_ok=True)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "ASYNCFLOW"))}
    env |= {
        "ASYNCFLOW_HOME": str(folder / "home"),
        "PATH": os.pathsep.join([str(python.parent), env.get("PATH", os.defpath)]),
        "PYTHONPATH": str(CHECKOUT),
        "TMPDIR": str(folder / "tmp"),
    }
    command = [python, "-m", f"tests.airflow_examples.{side}", folder, *map(str, more)]
    print(f"Recording into {folder}", file=sys.stderr)
    with (folder / "output.log").open("wb") as log:
        options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        if subprocess.run(command, cwd=folder, env=env, **options).returncode:
            sys.exit(f"That failed: see {log.name}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.airflow_examples", description=__doc__)
    parser.add_argument(
        "--home",
        type=Path,
        default=CHECKOUT / ".airflow-examples",
        help="holds the environments, the recordings and their logs",
    )
    parser.add_argument("--only", choices=VERSIONS, help="compare with this version alone")
    parser.add_argument("--again", action="store_true", help="discard Airflow's recordings")
    args = parser.parse_args()
    home, comparisons = args.home.resolve(), []
    for version in [args.only] if args.only else VERSIONS:
        theirs, ours = home / version / "airflow", home / version / "asyncflow"
        for folder in [theirs, ours] if args.again else [ours]:
            shutil.rmtree(folder, ignore_errors=True)
        record(python_of(version, home), "airflow_side", theirs)
        record(python_of("asyncflow", home), "our_side", ours, theirs, version[0])
        comparisons.append(compare(version, theirs, ours))
    return 0 if report(comparisons) else 1


if __name__ == "__main__":
    sys.exit(main())
