"""`python -m asyncflow.compat FILE` runs an Airflow file as a script, for its `dag.test()`."""

import os
import runpy
import sys

from asyncflow.compat import install

if len(sys.argv) < 2:
    print("Usage: python -m asyncflow.compat FILE [ARGUMENTS]", file=sys.stderr)
    sys.exit(2)
install()
del sys.argv[0]
sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
runpy.run_path(sys.argv[0], run_name="__main__")
