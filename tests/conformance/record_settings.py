"""Print the installed Airflow's options and their defaults, as compat/settings has them."""

import json
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import yaml

path = Path(find_spec("airflow").origin).with_name("config_templates") / "config.yml"
places = defaultdict(str, AIRFLOW_HOME="{AIRFLOW_HOME}")  # Generated keys become empty.


def as_read(key, text):
    is_verbatim = text is None or key.endswith("_template")
    return text and (text if is_verbatim else text.format_map(places)).replace("%%", "%")


defaults = {
    name: {key: as_read(key, option["default"]) for key, option in section["options"].items()}
    for name, section in yaml.safe_load(path.read_bytes()).items()
}
print(json.dumps(defaults, indent=0, sort_keys=True))
