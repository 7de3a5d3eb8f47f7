"""The review board: each domain team reviews the same change, and sees the other teams' findings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any

from loomwork.memory.facts import InsightOperations
from loomwork.memory.project import Project
from loomwork.orchestrator.workflow.domains import DomainTeam, find_matching_teams
from loomwork.orchestrator.workflow.project_profile import CORE_TEAM, deserialize_team
from loomwork.orchestrator.workflow.sanitization import sanitize_line
from loomwork.orchestrator.workflow.state_file import JsonStateFile
from loomwork.orchestrator.workflow.teams import DomainTeamRegistry, get_team_by_name
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias, deserialize, serialize

ReviewNumber = Annotated[int | None, "The review's number; by default, the latest review", alias("review")]

_MAX_STORED_REVIEWS = 20
_MAX_FINDINGS = 500
_MAX_LISTED_FILES = 60


class TeamFindingSeverity(StrEnum):
    """In ascending order."""

    NONE = "none"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return list(TeamFindingSeverity).index(self)


@dataclass(frozen=True)
class TeamFinding:
    team: str
    severity: TeamFindingSeverity
    text: str
    file: str
    line: int | None

    def __str__(self) -> str:
        location = f" {self.file}" + (f":{self.line}" if self.line else "") if self.file else ""
        return f"[{self.severity}, {self.team}]{location} {self.text}"


@dataclass(frozen=True)
class TeamReviewProgress:
    review_number: int = field(metadata=alias("review"))
    pending_teams: tuple[str, ...] = field(metadata=alias("waiting_for"))
    finding_count: int = field(metadata=alias("findings"))


@dataclass(frozen=True)
class TeamReviewPrompt:
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class TeamReviewSummary:
    review_number: int = field(metadata=alias("review"))
    has_passed: bool = field(metadata=alias("passed"))
    pending_teams: tuple[str, ...] = field(metadata=alias("waiting_for"))
    blocking_findings: tuple[TeamFinding, ...] = field(metadata=alias("blocking"))
    non_blocking_findings: tuple[TeamFinding, ...] = field(metadata=alias("others"))
    false_positives: tuple[TeamFinding, ...]  # never block; listed so that an overly broad match is visible

    @property
    def exit_code(self) -> int:
        return int(not self.has_passed)


class ReviewBoard:
    def __init__(self, project: Project, insights: InsightOperations) -> None:
        self._project = project
        self._insights = insights
        self._state_file = JsonStateFile.from_project(project.state_directory, "reviews")

    def start_review(
        self,
        subject: Annotated[str, "What the change is meant to do"],
        *,
        base: Annotated[str, "The commit to compare the files with"] = "HEAD",
        team_names: Annotated[
            Sequence[str], "By default, the teams relevant to the change", alias("teams")
        ] = (),
    ) -> TeamReviewProgress:
        """Start a review of a change. Then give each team's prompt to a subagent."""
        repository = self._project.repository
        project_teams = DomainTeamRegistry(self._project).load_teams()
        if (
            base.startswith("-")
            or not base.isprintable()
            or not (revision := repository.resolve_revision(base))
        ):
            raise InvalidRequestError(
                f"There is no commit {sanitize_line(base, 80)!r}.", next_step="Give a branch or a commit."
            )
        files = repository.git.read_fields("diff", "-z", "--name-only", revision.commit, "--")
        files += repository.git.read_fields("ls-files", "-z", "--others", "--exclude-standard")
        selected_teams = (
            [get_team_by_name(project_teams, name) for name in team_names]
            or _select_relevant_teams(project_teams, subject, files)
            or [CORE_TEAM]
        )
        if not files:
            raise InvalidRequestError(
                f"Nothing differs from {base}, so there is nothing to review.",
                next_step="To review committed work, set base to the commit that the work started from.",
            )
        review = {
            "subject": sanitize_line(subject, 2000),
            "base": revision.commit,
            "teams": {
                team.name: serialize(team)
                | {"files": (_filter_team_files(team, files) or files)[:_MAX_LISTED_FILES]}
                for team in selected_teams
            },
            "findings": [],
        }
        with self._state_file.edit_state() as reviews_by_number:
            review_number = max(map(int, reviews_by_number), default=0) + 1
            reviews_by_number[str(review_number)] = review
            reviews_by_number.pop(str(review_number - _MAX_STORED_REVIEWS), None)
        return _build_progress(review_number, review)

    def build_prompt(self, team: str, *, review_number: ReviewNumber = None) -> TeamReviewPrompt:
        """Get a team's prompt, with what the other teams have found so far."""
        review_number, record = _get_review(self._state_file.read_state(), review_number)
        review_team = _get_review_team(record, team)
        files = record["teams"][review_team.name]["files"]
        items_by_title = {
            "Start with these files": files,
            "Other teams have found these; do not repeat them": [
                str(finding) for finding in _list_findings(record) if finding.team != review_team.name
            ],
            "These are known not to be problems": [
                " ".join(fact.text.split())
                for fact in self._insights.list_false_positives(paths=files).results
            ],
        }
        parts = [
            f"You are the {review_team.name} team, reviewing a change. Edit nothing. "
            f"Your concern: {review_team.focus}",
            f"The change is meant to do this: {record['subject']}",
            f"See the change with `git diff {record['base'][:12]}`, and in the untracked files.",
            *("\n- ".join([f"{title}:", *items]) for title, items in items_by_title.items() if items),
            f"Post each finding that you have confirmed with review_post, as team {review_team.name} "
            f"in review {review_number}. If you have none, post the severity none.",
        ]
        return TeamReviewPrompt("\n\n".join(parts))

    def post_finding(
        self,
        team: str,
        severity: Annotated[TeamFindingSeverity, "none, if the team has found nothing"],
        finding: Annotated[str, "What is wrong, and how to see it"] = "",
        *,
        file: str = "",
        line: int | None = None,
        review_number: ReviewNumber = None,
    ) -> TeamReviewProgress:
        """Post one finding of a team."""
        text = sanitize_line(finding, 1500)
        file = sanitize_line(file, 300).removeprefix(f"{self._project.repository.root}/")
        if text and severity is TeamFindingSeverity.NONE:
            raise InvalidRequestError(
                "A finding with a text cannot have the severity none.",
                next_step="Give a severity from low to critical, or omit the text.",
            )
        if not text and severity is not TeamFindingSeverity.NONE:
            raise InvalidRequestError(
                f"A finding with the severity {severity} needs a text.",
                next_step="Describe the finding, or give the severity none.",
            )
        with self._state_file.edit_state() as reviews_by_number:
            review_number, record = _get_review(reviews_by_number, review_number)
            finding_record = serialize(
                TeamFinding(_get_review_team(record, team).name, severity, text, file, line)
            )
            if len(record["findings"]) >= _MAX_FINDINGS:
                raise InvalidRequestError(
                    f"Review {review_number} has reached the limit of {_MAX_FINDINGS} findings.",
                    next_step="Fix those findings, then start a new review.",
                )
            record["findings"] += [] if finding_record in record["findings"] else [finding_record]
        return _build_progress(review_number, record)

    def summarize_review(
        self,
        *,
        min_blocking_severity: Annotated[
            TeamFindingSeverity, "The minimum severity that blocks", alias("gate")
        ] = TeamFindingSeverity.HIGH,
        review_number: ReviewNumber = None,
    ) -> TeamReviewSummary:
        """Summarize a review, excluding known false positives.

        The review passes when every team has posted and no finding blocks.
        """
        review_number, record = _get_review(self._state_file.read_state(), review_number)
        findings = _list_findings(record)
        valid_findings = [
            finding
            for finding in sorted(findings, key=lambda finding: -finding.severity.rank)
            if not self._insights.list_false_positives(
                finding.text, paths=[finding.file] * bool(finding.file)
            ).results
        ]
        blocking_findings = tuple(
            finding for finding in valid_findings if finding.severity.rank >= min_blocking_severity.rank
        )
        pending_teams = _build_progress(review_number, record).pending_teams
        return TeamReviewSummary(
            review_number=review_number,
            has_passed=not (blocking_findings or pending_teams),
            pending_teams=pending_teams,
            blocking_findings=blocking_findings,
            non_blocking_findings=tuple(valid_findings[len(blocking_findings) :]),
            false_positives=tuple(finding for finding in findings if finding not in valid_findings),
        )


def _select_relevant_teams(
    teams: Sequence[DomainTeam], subject: str, files: Sequence[str]
) -> list[DomainTeam]:
    keyword_matches = find_matching_teams(subject, teams)
    return [
        team for team in teams if not team.paths or team in keyword_matches or _filter_team_files(team, files)
    ]


def _filter_team_files(team: DomainTeam, files: Sequence[str]) -> list[str]:
    import pathspec

    return list(pathspec.GitIgnoreSpec.from_lines(team.paths).match_files(files))


def _get_review(reviews_by_number: dict[str, Any], review_number: int | None) -> tuple[int, dict[str, Any]]:
    review_number = max(map(int, reviews_by_number), default=0) if review_number is None else review_number
    if str(review_number) not in reviews_by_number:
        problem = (
            f"There is no review {review_number}." if reviews_by_number else "No review has been started."
        )
        raise InvalidRequestError(problem, next_step="Start a review first.")
    return review_number, reviews_by_number[str(review_number)]


def _get_review_team(review: dict[str, Any], name: str) -> DomainTeam:
    return get_team_by_name(list(map(deserialize_team, review["teams"].values())), name)


def _list_findings(review: dict[str, Any]) -> list[TeamFinding]:
    return [
        deserialize(TeamFinding, record | {"severity": TeamFindingSeverity(record["severity"])})
        for record in review["findings"]
        if record["text"]  # a post without text only records that the team found nothing
    ]


def _build_progress(review_number: int, review: dict[str, Any]) -> TeamReviewProgress:
    posted_teams = {finding["team"] for finding in review["findings"]}
    return TeamReviewProgress(
        review_number,
        tuple(name for name in review["teams"] if name not in posted_teams),
        len(_list_findings(review)),
    )
