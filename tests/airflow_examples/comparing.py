"""Where two recordings differ, and the verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tests.airflow_examples.left_out import DELIBERATE, LEFT_OUT
from tests.airflow_examples.recording import Document, read

LEAST_SHARE = 0.9


@dataclass
class Comparison:
    version: str
    dags: int
    runs: int = 0
    other_shape: dict[str, str] = field(default_factory=dict)
    other_states: dict[str, str] = field(default_factory=dict)
    deliberate: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def share(self) -> float:
        return 1 - len(self.other_shape) / self.dags


def differences(theirs: Document, ours: Document) -> Iterator[str]:
    for key in sorted(theirs.keys() | ours.keys()):
        left, right = theirs.get(key, "absent"), ours.get(key, "absent")
        if isinstance(left, dict) and isinstance(right, dict):
            yield from (f"{key} {each}" for each in differences(left, right))
        elif left != right:
            yield f"{key}: Airflow {left}, asyncflow {right}"


def compare(version: str, reference: Path, folder: Path) -> Comparison:
    theirs, ours = read(reference / "shapes.json"), read(folder / "shapes.json")
    found = Comparison(version, len(theirs["dags"]))
    for file, error in theirs["errors"].items():
        found.notes[file] = f"Airflow itself does not load it: {error}"
    for dag_id in ours["dags"].keys() - theirs["dags"].keys():
        found.notes[dag_id] = "only asyncflow makes this DAG"
    for dag_id, shape in theirs["dags"].items():
        if dag_id not in ours["dags"]:
            found.other_shape[dag_id] = ours["errors"].get(theirs["files"][dag_id], "not made")
            continue
        if text := "; ".join(differences(shape, ours["dags"][dag_id])):
            found.other_shape[dag_id] = text
        if dag_id in LEFT_OUT:
            found.notes[dag_id] = f"not run, as it {LEFT_OUT[dag_id]}"
            continue
        found.runs += 1
        left, right = (read(side / "runs" / f"{dag_id}.json") for side in (reference, folder))
        if dag_id in DELIBERATE and (left.get("state"), right.get("state")) == (
            "failed",
            "success",
        ):
            found.deliberate[dag_id] = DELIBERATE[dag_id]
        elif text := "; ".join(differences(left, right)) or left.get("error"):
            found.other_states[dag_id] = text
    return found


def report(comparisons: list[Comparison]) -> bool:
    """Prints the figures and names the rest. True if all is well."""
    for each in comparisons:
        print(f"Airflow {each.version}")
        same = each.dags - len(each.other_shape)
        _show(f"{same} of {each.dags} DAGs load the same ({each.share:.1%})", each.other_shape)
        same = each.runs - len(each.other_states) - len(each.deliberate)
        _show(f"{same} of {each.runs} runs end in the same states", each.other_states)
        _show(f"{len(each.deliberate)} differ on purpose", each.deliberate)
        _show("Not compared", each.notes)
    return all(each.share >= LEAST_SHARE and not each.other_states for each in comparisons)


def _show(heading: str, details: dict[str, str]) -> None:
    print(f"  {heading}")
    for name, text in sorted(details.items()):
        print(f"    {name}: {text}")
