"""Escapes text from users and agents, so that it cannot control a terminal or a CI runner."""

import os

from loomwork.workers.base.text import strip_control_sequences


def is_github_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def escape_output(text: str) -> str:
    text = strip_control_sequences(text)
    return "\n".join(map(_escape_workflow_command, text.split("\n"))) if is_github_actions() else text


def escape_json_output(document: str) -> str:
    """Escape the workflow command prefix `##` in `document`, which is one ASCII line from `json.dumps`."""
    return document.replace("##", "#\\u0023")


def _escape_workflow_command(line: str) -> str:
    """GitHub executes `::` at the start of a line and `##[` anywhere, and may ignore invisible characters."""
    ascii_line = line.encode("ascii", "ignore")
    if b"##[" in ascii_line:
        line = line.replace("[", " [")
    return f"| {line}" if ascii_line.lstrip().startswith(b"::") else line
