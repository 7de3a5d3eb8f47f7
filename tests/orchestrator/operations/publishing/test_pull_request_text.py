import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.orchestrator.forge.text import MAX_BODY_BYTES
from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.journal.queries import TaskRecord
from loomwork.orchestrator.landing.commits import Landing, format_commit_message
from loomwork.orchestrator.operations.publishing.body import (
    PublishedChange,
    PullRequestDescription,
    format_change_proof,
    format_sections,
)
from loomwork.orchestrator.operations.publishing.commits import neutralize_message
from loomwork.orchestrator.operations.publishing.markdown import format_inline_text
from loomwork.orchestrator.operations.publishing.markers import PullRequestMarker, format_marker, read_marker
from loomwork.orchestrator.operations.publishing.publisher import PublishedPullRequest, PublishResult
from loomwork.orchestrator.operations.publishing.template import BodySection, insert_sections

MARKER = PullRequestMarker("loomwork/goal --> @someone", {"key": "id"}, usage_by_goal={"goal": (1.5, 7)})
FRAGMENTS = [
    "@",
    "user",
    "fixes ",
    "#",
    "12",
    "`",
    "```",
    "\n",
    " ",
    "\\",
    "<!-- /loomwork:proof -->",
    format_marker(MARKER),
]
SECTIONS = {section: f"{section} text" for section in BodySection}


def format_body(text, task_count=1):
    change = PublishedChange("id", text, text, [text], "unproved", [text] * 30, False, reason=text)
    omitted_task = TaskRecord("id", text, TaskStatus.FAILED, (), reason=text)
    lists = ([item] * task_count for item in (change, text, omitted_task))
    description = PullRequestDescription(
        text, text, *lists, text, "abc", True, {"a": (1.5, 7), "b": (1, 1000)}
    )
    return insert_sections("", format_sections(description))


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join))
def test_agent_text_cannot_mention_close_or_imitate_a_marker(text):
    body = format_body(text)
    assert not re.search(r"@\w|#\d", body.replace("\\", ""))
    assert body.count("<!--") == 2 * len(BodySection)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Rename `_a[0]` (`b*`) to c_d", r"Rename `_a[0]` (`b*`) to c\_d"),
        ("An unclosed `[a](b)", r"An unclosed \`\[a\](b)"),
        ("`[a](b)``", r"\`\[a\](b)\`\`"),
        ("http://example.com/`[a](b)`", r"http://example.com/\`\[a\](b)\`"),
    ],
)
def test_inline_text_keeps_only_complete_code_spans(text, expected):
    assert format_inline_text(text) == expected


def test_proof_names_each_test_once():
    proofs = ["red to green: test_a, test_b", "a review approved it"]
    change = PublishedChange("id", "Title", "", proofs, "tested", ["test_a", "test_b"], True)
    assert format_change_proof(change).splitlines() == [
        "- Title: **tested**, a review approved it; these tests fail without the change and pass with it:",
        "  - `test_a`",
        "  - `test_b`",
    ]


def test_result_names_tasks_by_handle():
    task_id = "rename-isinvalidptr-to-isnilpoin-40d465"
    result = PublishResult([PublishedPullRequest(1, "URL", [task_id], "head", "main", "abc", "opened")])
    assert str(result) == f"Opened: URL ({get_task_handle(task_id)})"


def test_commit_message_is_neutralized_except_for_the_trailers_that_identify_it():
    text, path = "reopens #12 for @user [skip ci]", "@types/test.js"
    landing = Landing("id", 1, (text,), (path,), proof_tests=(text,), explanation=f"Loomwork-Task: {text}")
    message = neutralize_message(format_commit_message("goal", text, landing))
    assert re.findall(r"@\w+|#\d|\[skip", message) == ["@types"]
    assert f'Loomwork-Edited: ["{path}"]' in message


def test_large_result_reserves_space_for_template_and_marker():
    body = format_body("é" * 5000, task_count=40)
    assert len(body.encode()) < MAX_BODY_BYTES - 16_000
    assert "more are omitted" in body
    assert "$2.50, 1,007 tokens" in body


def test_secret_is_redacted(monkeypatch):
    monkeypatch.setenv("GITEA_TOKEN", "f3a9c1d07be2465a")
    assert "f3a9c1d07be2465a" not in format_body("It printed f3a9c1d07be2465a")


def test_marker_counts_only_unquoted_and_from_current_user():
    def read_body(body, author="bot"):
        return read_marker(PullRequestMarker, SimpleNamespace(author=author, body=body), "bot")

    assert read_body(f"Edited\n{format_marker(MARKER)}".replace("\n", "\r\n")) == MARKER
    assert read_body(format_marker(MARKER), author="stranger") is None
    assert read_body(f"> {format_marker(MARKER)}") is None
    assert read_body("<!-- loomwork AAAA -->") is None


@pytest.mark.parametrize(
    ("template", "expected_order"),
    [
        ("", ["issues text", "summary text", "proof text"]),
        ("Thanks!", ["summary text", "proof text", "Thanks!"]),
        (
            "## Type of change\n## Summary\n## Test plan\n## Related issues\n",
            ["## Summary", "summary text", "## Test plan", "proof text", "## Related issues", "issues text"],
        ),
        ("<!--\n## Summary\n-->\n```\n# tests\n```", ["summary text", "proof text", "## Summary"]),
    ],
)
def test_sections_follow_template_and_are_replaced_in_place(template, expected_order):
    body = insert_sections(template, SECTIONS)
    offsets = list(map(body.index, expected_order))
    assert offsets == sorted(offsets)
    updated_sections = SECTIONS | {BodySection.PROOF: r"new \1"}
    assert insert_sections(body, updated_sections) == body.replace("proof text", r"new \1")
