"""Writes the names that later versions must keep: python -m tests.compatibility.write_names MODULE:CLASS...

Run it at a release. Each argument is a dataclass that is stored or published, other than an event or a tool
result. The previous release's file lists them under "records".
"""

import json
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.compatibility import declared_names, observed_names
from tests.support.harness import CliHarness


def collect_all_names(class_paths):
    sections = {section: collect() for section, collect in declared_names.COLLECTORS.items()}
    for section, collect in observed_names.COLLECTORS.items():
        with tempfile.TemporaryDirectory() as directory:
            sections[section] = collect(CliHarness(Path(directory)))
    sections["records"] = declared_names.collect_records(class_paths)
    sections["python examples"] = {
        path.name: examples
        for path in Path("docs").glob("*.md")
        if (examples := re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL))
    }
    return sections


if __name__ == "__main__":
    content = json.dumps(collect_all_names(sys.argv[1:]), indent=1, sort_keys=True, default=sorted)
    with (Path(__file__).with_name("data") / f"{version('loomwork')}-names.json").open("x") as file:
        print(content, file=file)
