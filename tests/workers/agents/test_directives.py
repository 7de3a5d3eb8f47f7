"""Only a line that the agent wrote itself is a directive."""

import textwrap

import pytest

from loomwork.workers.agents.base import AgentExitStatus, find_stop_directive

PROMPT = (
    "To ask, end with a line that starts with LOOMWORK_QUESTION: and asks one question.\n\n"
    "If there is no key, print:\n\nLOOMWORK_BLOCKED: no key\n\n"
    "Otherwise end with a line that starts with LOOMWORK_BLOCKED: and gives the reason.\n"
)


def wrap_prompt(width):
    return "".join(textwrap.fill(line, width) + "\n" for line in PROMPT.splitlines())


def test_echoed_prompt_has_no_directive_at_any_width():
    for width in range(10, 100):
        assert find_stop_directive(wrap_prompt(width), PROMPT) is None, width


@pytest.mark.parametrize("earlier_output", ["", "I found no key.\n", PROMPT, wrap_prompt(42)])
@pytest.mark.parametrize("reason", ["no key", "no database", ""])
def test_own_directive_counts_even_if_the_prompt_dictates_it(earlier_output, reason):
    output = f"{earlier_output}LOOMWORK_BLOCKED: {reason}\n"
    assert find_stop_directive(output, PROMPT) == (AgentExitStatus.BLOCKED, reason)
