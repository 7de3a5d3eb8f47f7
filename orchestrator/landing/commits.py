"""Landing commits on the result branch, whose trailers identify the landed tasks without the journal."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from loomwork.graders.gate.verdicts import ProofLevel
from loomwork.graders.metrics.quantities import Quantity, iterate_quantities
from loomwork.orchestrator.goals.checkbox_matching import normalize_text
from loomwork.orchestrator.goals.models import Task
from loomwork.workers.base.text import collapse_whitespace, compute_short_hash
from loomwork.workers.git.models import Revision
from loomwork.workers.git.repository import Repository

MAX_RECORDED_TESTS = 100
_MAX_SUBJECT_LENGTH = 100
_TEXT_HASH_TRAILER = "Wording"
_METRIC_TRAILERS = ("Metric-Before", "Metric-After")
_NO_PROOF = "none yet; nothing that passed before fails"  # a trailer value: do not reword
# Release 0.1.0 wrote no level, so the level of its commits follows from the beginnings of their proofs.
_RELEASED_PROOF_LEVELS = {
    ProofLevel.TESTED: ("red to green: ", "the goal's verify turned green"),
    ProofLevel.REVIEWED: ("a review approved it",),
}
# The first character of each phrase that makes a forge close an issue or skip CI, or that marks a revert.
_COMMAND_PHRASE_START = re.compile(
    r"(?=\b(?:clos|fix|resolv|implement)\w*:?\s+\S*(?:#|gh-|issues/)\d"
    r"|\[(?:(?:skip|no)[ -]\w+|\w+[ -]skip)\]|\breverts commit).",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Landing:
    task: str
    attempt: int  # 0 if no agent was needed
    proofs: tuple[str, ...]
    edited_paths: tuple[str, ...] = ()  # the protected files that the commit changed
    permitted_paths: tuple[str, ...] = ()  # the `edited_paths` that a reviewer permitted
    commit: str = ""
    text_hash: str | None = None  # from `hash_task_text`
    verify_hash: str | None = None  # from `hash_verify_command`; release 0.1.0 did not record it
    proof_level: ProofLevel = ProofLevel.UNPROVED
    proof_tests: tuple[str, ...] = ()  # at most MAX_RECORDED_TESTS
    structurally_merged_paths: tuple[str, ...] = field(default=(), compare=False)  # not read back
    # The agent's last message. It is written to the commit body, and not read back.
    explanation: str = field(default="", compare=False)
    # When a rebuild lands a commit again: that commit, whose author and message the new one keeps.
    original_commit: str | None = field(default=None, compare=False)
    has_trailers: bool = field(default=True, compare=False)  # False to keep the message unchanged
    # The tree on which verify ran: the commit's own, or the last of its batch. It is not read back.
    verified_tree: str | None = field(default=None, compare=False)
    metric_values: tuple[Quantity, Quantity] | None = field(default=None, compare=False)  # before and after


@dataclass(frozen=True)
class LandingRequest:
    landing: Landing
    title: str
    revision: Revision  # the commit gets this tree


def hash_task_text(task: Task) -> str:
    """Hash the task's text, ignoring line wrapping and checkbox states."""
    return compute_short_hash(normalize_text(task.title, task.details, *task.criteria))


def hash_verify_command(task: Task) -> str:
    return compute_short_hash(task.verify or "")


def has_new_verify(task: Task, landing: Landing) -> bool:
    """Return whether the task's `verify` was added or changed. Removing it does not count."""
    return bool(task.verify) and landing.verify_hash not in (None, hash_verify_command(task))


def format_commit_message(goal: str, title: str, landing: Landing) -> str:
    title = collapse_whitespace(title) or landing.task
    subject = (
        title if len(title) <= _MAX_SUBJECT_LENGTH else f"{title[: _MAX_SUBJECT_LENGTH - 3]}...\n\n{title}"
    )
    paragraphs = subject, _quote_explanation(landing.explanation), _format_trailers(goal, landing)
    return "\n\n".join(filter(None, paragraphs))


def create_landing_commit(
    repository: Repository, goal: str, title: str, landing: Landing, tree: str, parents: Sequence[str]
) -> Revision:
    if not landing.original_commit:
        return repository.create_commit(tree, parents, format_commit_message(goal, title, landing))
    repository, message = read_authorship(repository, landing.original_commit)
    if landing.has_trailers:
        body = message.rstrip("\n").rpartition("\n\n")[0]
        message = f"{body}\n\n{_format_trailers(goal, landing)}"
    return repository.create_commit(tree, parents, message)


def read_authorship(repository: Repository, commit: str) -> tuple[Repository, str]:
    """Return a copy of `repository` that commits as the author of `commit`, and the message of `commit`."""
    name, email, date, message = repository.git.read_fields(
        "log", "-1", "-z", "--format=%an%x00%ae%x00%aI%x00%B", commit, "--"
    )
    git = repository.git.with_environment(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_AUTHOR_DATE=date)
    return replace(repository, git=git), message


def _format_trailers(goal: str, landing: Landing) -> str:
    merged_paths = landing.structurally_merged_paths
    trailers = [
        ("Goal", goal),
        ("Task", landing.task),
        ("Attempt", str(landing.attempt)),
        *([(_TEXT_HASH_TRAILER, landing.text_hash)] if landing.text_hash else []),
        *([("Verify", landing.verify_hash)] if landing.verify_hash else []),
        *(("Proof", collapse_whitespace(proof)) for proof in landing.proofs or [_NO_PROOF]),
        ("Proof-Level", landing.proof_level),
        *([("Tests", json.dumps(landing.proof_tests))] if landing.proof_tests else []),
        *zip(_METRIC_TRAILERS, map(str, landing.metric_values or ()), strict=False),
        *([("Verified-Tree", landing.verified_tree)] if landing.verified_tree else []),
        *([("Edited", json.dumps(landing.edited_paths))] if landing.edited_paths else []),
        *([("Permitted", json.dumps(landing.permitted_paths))] if landing.permitted_paths else []),
        *([("Merged-Structurally", json.dumps(merged_paths))] if merged_paths else []),
    ]
    return "".join(f"Loomwork-{key}: {value}\n" for key, value in trailers)


def _quote_explanation(explanation: str) -> str:
    """Quote the agent's words so that neither git nor a forge reads them as a trailer or a command."""
    lines = _COMMAND_PHRASE_START.sub("\\g<0>\N{WORD JOINER}", explanation).splitlines()
    return (
        "\n".join(["In the agent's own words:", *(f"> {line}".rstrip() for line in lines)]) if lines else ""
    )


def _infer_proof_level(proofs: Collection[str]) -> ProofLevel:
    levels = (
        level
        for level, prefixes in _RELEASED_PROOF_LEVELS.items()
        if any(proof.startswith(prefixes) for proof in proofs)
    )
    return next(levels, ProofLevel.UNPROVED)


def read_landings(repository: Repository, goal: str, *revisions: str, stdin: bytes = b"") -> list[Landing]:
    """Return the goal's landings in the given revisions, oldest first."""
    landings = []
    for record in repository.git.read_fields(
        "log", "-z", "--reverse", "--topo-order", "--format=%H%n%B", *revisions, "--", stdin=stdin
    ):
        trailers: dict[str, list[str]] = {}
        # The trailers are the last paragraph of the message.
        for line in record.rstrip("\n").rpartition("\n\n")[2].split("\n"):
            key, _, value = line.partition(": ")
            trailers.setdefault(key, []).append(value)
        match {key.removeprefix("Loomwork-"): values for key, values in trailers.items()}:
            case {
                "Goal": [goal_name],
                "Task": [task],
                "Attempt": [attempt],
                "Proof": proofs,
                **optional_trailers,
            } if goal_name == goal:
                edited_paths, permitted_paths, proof_tests = (
                    tuple(json.loads(optional_trailers.get(key, ["[]"])[0]))
                    for key in ("Edited", "Permitted", "Tests")
                )
                actual_proofs = tuple(proof for proof in proofs if proof != _NO_PROOF)
                commit = record.partition("\n")[0]
                text_hash, verify_hash = (
                    next(iter(optional_trailers.get(key, ())), None) for key in (_TEXT_HASH_TRAILER, "Verify")
                )
                level = optional_trailers.get("Proof-Level", [""])[0]
                metric_texts = (text for key in _METRIC_TRAILERS for text in optional_trailers.get(key, ()))
                values = [quantity for text in metric_texts for quantity in iterate_quantities(text)]
                landings.append(
                    Landing(
                        task,
                        int(attempt),
                        actual_proofs,
                        edited_paths,
                        permitted_paths,
                        commit,
                        text_hash,
                        verify_hash,
                        ProofLevel(level) if level in ProofLevel else _infer_proof_level(proofs),
                        proof_tests,
                        metric_values=(values[0], values[1]) if len(values) == 2 else None,
                    )
                )
    return landings


def read_landings_at(repository: Repository, goal: str, commits: Collection[str]) -> list[Landing]:
    """Return the landings among `commits`, skipping commits that git has pruned."""
    if not commits:
        return []
    stdin = "\n".join(commits).encode()
    return read_landings(repository, goal, "--no-walk", "--ignore-missing", "--stdin", stdin=stdin)


def read_verified_tree(repository: Repository, commit: str) -> str | None:
    """Return the tree on which verify ran for the landing `commit`, or None if git has pruned the commit."""
    log_format = "--format=%T %(trailers:key=Loomwork-Verified-Tree,valueonly)"
    trees = repository.git.read_output(
        "log", "--no-walk", "--ignore-missing", log_format, commit, "--"
    ).split()
    return trees[-1] if trees else None
