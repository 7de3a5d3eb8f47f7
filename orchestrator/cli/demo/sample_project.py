"""Creates the demo project: a shop's price calculations, and a goal with four tasks."""

import shlex
import sys
import tempfile
from pathlib import Path

from loomwork.orchestrator.run.config_builder import RunMode
from loomwork.orchestrator.run.preparation import RunRequest
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.client import Git
from loomwork.workers.git.repository import Repository

SCRIPTED_AGENT_NOTICE = """\
The agent is a script, not a model; the worktrees, tests and merges are real. Watch for:
  discount           its first attempt is wrong, and is retried with the failing test's output
  rename, receipt    each passes alone, but together they fail, so the later task is retried
"""

_SAMPLE_FILES = {
    ".gitignore": "__pycache__/\n",
    "shop/__init__.py": "",
    "shop/money.py": """\
def fmt(cents):
    return f"${cents // 100}.{cents % 100:02}"
""",
    "shop/cart.py": """\
from shop.money import fmt


def total(prices):
    return sum(prices)


def label(prices):
    return f"Total: {fmt(total(prices))}"
""",
    "tests/__init__.py": "",
    "tests/test_cart.py": """\
import unittest

from shop.cart import label, total


class Cart(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total([250, 199]), 449)

    def test_label(self):
        self.assertEqual(label([250, 199]), "Total: $4.49")
""",
    "goal.md": """\
# Finish the shop's checkout

Prices are whole cents. Add unit tests for what you add.

VERIFY: PYTHON -m unittest

- [ ] Rename `fmt` in shop/money.py to `format_cents`, and leave no alias
  - id: rename
- [ ] Add `receipt(prices)` to shop/receipt.py: each formatted price on its own line
  - id: receipt
- [ ] Add `discounted(cents, percent)` to shop/discount.py, rounding half a cent up
  - id: discount
- [ ] Add `checkout(prices, percent)` to shop/checkout.py: the receipt of the discounted prices
  - id: checkout
  - after: receipt, discount
""",
}


def create_sample_project(directory: Path | None, agent: str | None) -> RunRequest:
    """Create the repository in `directory` (by default a temporary one). Return a request for its goal."""
    directory = (directory or Path(tempfile.mkdtemp(prefix="loomwork-demo-"))).resolve()
    if directory.exists() and any(directory.iterdir()):
        raise InvalidRequestError(
            f"{directory} is not empty.", next_step="Give --dir a new or empty directory."
        )
    python_command = shlex.quote(sys.executable)
    for name, text in _SAMPLE_FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text.replace("PYTHON", python_command))
    Git(directory).run("init", "--quiet", "--initial-branch=main")
    git = Repository.from_directory(directory).configure_for_writing({}).git
    git.run("add", "--all")
    git.run("commit", "--quiet", "--no-gpg-sign", "--message=Start the shop")
    scripted_agent_command = (
        f"{python_command} {shlex.quote(str(Path(__file__).with_name('scripted_agent.py')))}"
    )
    return RunRequest(
        directory / "goal.md",
        RunMode.FAN,
        {"agent": agent or scripted_agent_command, "workers": 4},
        directory,
    )
