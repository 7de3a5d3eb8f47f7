"""Collects published names as a user sees them: from commands, the MCP server and the files they write."""

import json
import re

from tests.compatibility.write_state import populate_state
from tests.support.mcp_client import connect_mcp_client

JSON_COMMANDS = (
    "status",
    "show two",
    "retry two",
    "fan goal.md --dry-run --agent true",
    "team spawn docs",
    "review start cart",
    "info",
    "introspect status",
    "show no-such-task",
)


def collect_json_paths(value, prefix=""):
    if isinstance(value, dict):
        for key, item in value.items():
            # Other keys are data, such as paths and hashes.
            path = f"{prefix}.{key if re.fullmatch('[a-z_]+', key) else '*'}"
            yield path
            yield from collect_json_paths(item, path)
    elif isinstance(value, list):
        for item in value:
            yield from collect_json_paths(item, prefix)


def collect_commands(harness):
    commands = {}
    for command in harness.run_cli("introspect", "--json").assert_exit_code(0).json["commands"]:
        parameters = [(f"{index}:{item['usage']}", item) for index, item in enumerate(command["arguments"])]
        parameters += [(flag, option) for option in command["options"] for flag in option["flags"]]
        commands[command["command"]] = {name for name, _ in parameters} | {
            f"{name}={choice}" for name, parameter in parameters for choice in parameter.get("choices", ())
        }
    return commands


def collect_mcp_tools(harness):
    harness.create_project("- [ ] one\n")
    with connect_mcp_client(harness) as client:
        toolsets = client.call_tool("toolsets")["toolsets"]
        client.call_tool("toolsets", on=[toolset["name"] for toolset in toolsets])
        names = {f"toolset {toolset['name']}": set(toolset["tools"]) for toolset in toolsets}
        for name, tool in client.list_tools().items():
            schemas = tool["inputSchema"]["properties"]
            names[name] = set(schemas) | {
                f"{parameter}={value}"
                for parameter, schema in schemas.items()
                for value in schema.get("items", schema).get("enum", ())
            }
    return names


def collect_output_and_state_keys(harness):
    populate_state(harness)
    harness.write_files({"cart.py": "def total(): return 1\n"})
    names = {
        line: set(collect_json_paths(harness.run_cli(*line.split(), "--json").json)) for line in JSON_COMMANDS
    }
    for path in harness.state_directory.rglob("*"):
        # The keys of the two excluded files depend on the machine's toolchain.
        if path.suffix in (".json", ".jsonl", ".retry") and path.name not in ("venv.json", "supplies.json"):
            documents = path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]
            # Directory names contain hashes and file names contain dates, which differ between runs.
            file_name = re.sub(r".*\d[^.]*", "*", path.name)
            names.setdefault(f"state file {file_name}", set()).update(
                collect_json_paths(list(map(json.loads, documents)))
            )
    return names


def collect_entry_points(harness):
    """Return the modules and the package files that `setup` writes into agents' configuration."""
    harness.create_project("- [ ] one\n")
    hosts = [f"--host={host}" for host in ("claude", "codex", "gemini", "opencode")]
    harness.run_cli("setup", *hosts).assert_exit_code(0)
    text = "\n".join(path.read_text() for path in (harness.directory / "home").rglob("*.json"))
    return {
        "modules": set(re.findall(r"-m\W+(loomwork[\w.]+)", text)),
        "files": set(re.findall(r"/loomwork/([\w/-]+\.m?js)\b", text)),
    }


COLLECTORS = {
    "commands": collect_commands,
    "mcp tools": collect_mcp_tools,
    "output and state keys": collect_output_and_state_keys,
    "entry points": collect_entry_points,
}
