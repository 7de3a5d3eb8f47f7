"""`loomwork info`."""

from inspect import cleandoc

import click

from loomwork.orchestrator.cli.common import json_option, print_json, print_text

_GUIDE_SECTIONS = {
    "basics": """
        Loomwork runs coding agents on the tasks of a goal file, and returns one verified branch.
        - With `--json`, a command prints one object on stdout; progress and errors go to stderr.
        - Exit codes: 0 done; 1 not met; 2 refused before any work; 3 infrastructure error; 130 interrupted.
        - An error names its cause and the next step. Take that step; do not work around it.
        - `loomwork introspect --json` lists every command and option. `loomwork mcp` offers tools over MCP.
    """,
    "goals": """
        A goal is Markdown: a description, a `VERIFY: command` line, and a `- [ ] task` line for each task.
        - Make each task small enough for one agent, and let tasks touch different files.
        - Under a task, `- id: name` names it, `- after: name` orders it, `- verify: command` checks it, and
          `- allow: path` lets it change a protected file such as a test.
        - Never tick a box yourself: Loomwork does, once the work is verified.
        - `loomwork fan GOAL --dry-run --json` shows how the file is parsed, and starts nothing.
    """,
    "runs": """
        - `loomwork fan GOAL --workers 4` runs the tasks in parallel, `loomwork loop GOAL` one at a time, and
          `loomwork orchestrate GOAL` plans them first.
        - `loomwork status` shows a run's status. `loomwork show TASK` shows a task's attempts and evidence.
        - After a failure or an interruption, run the same command again to resume.
        - The work is on a `loomwork/` branch. Run `loomwork apply` only when the user asks to merge it.
    """,
    "memory": """
        - Before you explore, run `loomwork memory recall 'THE QUESTION'`. Read the files if a fact is stale.
        - Save what the code does not show: `loomwork memory save 'ONE STATEMENT' --evidence PATH`.
        - If that reports a conflict, resolve it: `loomwork memory settle ID this`, or other, or both.
        - Output that ends with recall:HEX was compressed. `loomwork recall HEX --lines 5-9` has the original.
    """,
    "skills": """
        - Before work that has been done before, run `loomwork skill search 'THE TASK'`.
        - `loomwork skill run NAME --agent YOU` prints the instructions and a run's id. Afterwards run
          `loomwork skill mark RUN_ID succeeded`, or `loomwork skill mark RUN_ID failed --note 'THE RULE'`.
        - `loomwork skill execute NAME --set KEY=VALUE` runs a skill that consists of saved commands.
        - `loomwork skill link NAME` makes it a /NAME command. Tell the user of a newer version; adopt it with
          `loomwork skill link --all`, or use --force, only when they ask.
    """,
    "authoring": """
        1. `loomwork skill create NAME`, then `loomwork skill interview NAME`, which says what to ask the user
           next. Or `loomwork skill compose NAME 'DESCRIPTION'`, to write one in the style of their others.
        2. `loomwork skill validate NAME`, then `loomwork skill publish NAME --note 'WHAT CHANGED'`.
        3. `loomwork skill stats NAME` gives success rates and failure notes. Turn a note into a rule with
           `loomwork skill rule NAME 'THE RULE'`, and publish again.
           `loomwork skill pull NAME` gets a teammate's.
    """,
}


@click.command("info")
@click.argument("section", type=click.Choice(list(_GUIDE_SECTIONS), case_sensitive=False), required=False)
@json_option
def info_command(section: str | None, as_json: bool) -> None:
    """Print a short usage guide for agents."""
    sections = {
        name: cleandoc(text).strip() for name, text in _GUIDE_SECTIONS.items() if section in (None, name)
    }
    if as_json:
        print_json({"sections": sections})
    else:
        print_text("\n\n".join(f"## {name}\n\n{text}" for name, text in sections.items()))
