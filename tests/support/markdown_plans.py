"""The sample plan of each Markdown dialect, and a parser for plans that a test contains."""

from pathlib import Path

from loomwork.orchestrator.goals.reader import parse_goal

_DATA_DIRECTORY = Path(__file__).parents[1] / "orchestrator/goals/data"
PLAN_PATHS = {path.stem: path for path in sorted(_DATA_DIRECTORY.glob("*.md"))}


def parse_text(text, name="goal.md"):
    return parse_goal(text, Path(name))
