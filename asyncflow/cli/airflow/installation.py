"""`airflow version` and `airflow db`."""

from argparse import Namespace

from asyncflow.cli.finding import existing_store, store_location
from asyncflow.compat.placeholders import placeholder_version
from asyncflow.compat.versions import RELEASES, stated_version
from asyncflow.store.store import Store


def is_airflow_2() -> bool:
    """Whether to print Airflow 2's fields and formats. It does not affect a DAG's dialect."""
    return (stated_version() or placeholder_version()) == 2


def version(given: Namespace) -> None:
    print(RELEASES[2 if is_airflow_2() else 3])


def migrate(given: Namespace) -> None:
    with Store(store_location(None)) as store:  # Opening it makes or migrates it.
        print(f"asyncflow's store {store} is ready.")


def check(given: Namespace) -> None:
    with existing_store(None) as store:
        print(f"asyncflow's store {store} answers.")
