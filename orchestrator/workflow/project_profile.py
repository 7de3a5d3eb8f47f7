"""Derives a project's domain teams, main language and directory summary from its tracked paths."""

import fnmatch
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from loomwork.orchestrator.workflow.domains import SOFTWARE_TEAMS, DomainTeam
from loomwork.orchestrator.workflow.roles import detect_main_language
from loomwork.orchestrator.workflow.state_file import JsonStateFile
from loomwork.workers.base.serialization import alias, deserialize, serialize
from loomwork.workers.base.text import slugify
from loomwork.workers.git.repository import Repository

RULES_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md", "GEMINI.md")
ROLE_PREFIX = "loomwork-"  # of the subagents that setup writes
CORE_TEAM = DomainTeam("core", "The change as a whole: that it does what was asked, and breaks no caller.")
_GENERIC_TEAM_NAMES = {CORE_TEAM.name, "tests", "docs"}
_SUBAGENT_DIRECTORIES = (".claude", ".cursor", ".codex", ".gemini", ".opencode", ".kiro", ".github")
_MANIFEST_FILE_NAMES = {
    "package.json",
    "pyproject.toml",
    "Cargo.toml",
    "go.mod",
    "pom.xml",
    "build.gradle",
    "mix.exs",
}
_EXCLUDED_PATHS = re.compile(r"(^|/)(node_modules|vendor|third_party|examples?|fixtures|testdata)/")
_HOST_CONFIG_PATHS = re.compile(r"\.(?!github/workflows/)[^/]+/|(CLAUDE|AGENTS|GEMINI)\.md$")
_MAX_PACKAGES = 8
_MAX_DIRECTORIES = 14
_MAX_STALE_SECONDS = 3600
# The stored names of the cache file and its keys.
_CACHE_FILE_NAME, _PROFILE_KEY, _INDEX_SIGNATURE_KEY = "shape", "shape", "stamp"


@dataclass(frozen=True)
class ProjectProfile:
    teams: tuple[DomainTeam, ...]
    language: str | None
    # Top-level directories, largest first, each followed by its largest subdirectories.
    directories: tuple[str, ...] = field(metadata=alias("folders"))
    file_count: int = field(metadata=alias("files"))

    @classmethod
    def from_paths(cls, tracked_paths: Sequence[str]) -> ProjectProfile:
        paths = [
            path
            for path in tracked_paths
            if not (_EXCLUDED_PATHS.search(path) or _HOST_CONFIG_PATHS.match(path))
        ]
        path_parts = [path.rpartition("/") for path in paths]
        file_names = {name for *_, name in path_parts}
        directories = {directory for directory, *_ in path_parts}
        domain_teams = [team for team in SOFTWARE_TEAMS if _has_matching_paths(team, file_names, directories)]
        package_directories = sorted(
            {
                directory
                for directory, _, name in path_parts
                if name in _MANIFEST_FILE_NAMES and directory and directory.count("/") < 2
            }
        )
        reserved_names = {team.name for team in (CORE_TEAM, *domain_teams)}
        package_teams_by_name = {
            name: DomainTeam(
                name, f"The package in {directory}/, and what others import from it.", (f"/{directory}/",)
            )
            for directory in package_directories
            if (name := slugify(directory.rpartition("/")[2])) and name not in reserved_names
        }
        teams = (CORE_TEAM, *domain_teams, *list(package_teams_by_name.values())[:_MAX_PACKAGES])
        return cls(
            teams,
            detect_main_language(paths),
            _summarize_directories(directories, path_parts),
            len(tracked_paths),
        )

    @classmethod
    def from_repository(cls, repository: Repository) -> ProjectProfile:
        return cls.from_paths(repository.git.read_fields("ls-files", "-z"))

    @classmethod
    def from_cache(
        cls, repository: Repository, project_directory: Path, *, allow_stale: bool = False
    ) -> ProjectProfile:
        cache_file = JsonStateFile.from_project(project_directory, _CACHE_FILE_NAME)
        index_signature = _get_index_signature(repository)
        cache_state = cache_file.read_state()
        if cache_state and (
            cache_state[_INDEX_SIGNATURE_KEY] == index_signature
            or (allow_stale and _is_recent(cache_file.path))
        ):
            record = cache_state[_PROFILE_KEY]
            profile = deserialize(cls, record)
            return replace(
                profile,
                teams=tuple(map(deserialize_team, record["teams"])),
                directories=tuple(profile.directories),
            )
        profile = cls.from_repository(repository)
        with suppress(OSError), cache_file.acquire_lock():  # the cache is read-only in a sandbox
            cache_file.write_state({_INDEX_SIGNATURE_KEY: index_signature, _PROFILE_KEY: serialize(profile)})
        return profile


def deserialize_team(record: dict[str, Any]) -> DomainTeam:
    return DomainTeam(record["name"], record["focus"], tuple(record["paths"]), tuple(record["keywords"]))


def is_review_board_recommended(teams: Sequence[DomainTeam], root: Path) -> bool:
    if sum(team.name not in _GENERIC_TEAM_NAMES for team in teams) >= 3:
        return True
    subagents = (
        file for directory in _SUBAGENT_DIRECTORIES for file in (root / directory / "agents").glob("*.*")
    )
    return any(not file.name.startswith((ROLE_PREFIX, ".")) for file in subagents)


def _has_matching_paths(team: DomainTeam, file_names: set[str], directories: set[str]) -> bool:
    name_pattern = "|".join(fnmatch.translate(pattern) for pattern in team.paths if not pattern.endswith("/"))
    directory_pattern = "|".join(
        fnmatch.translate(f"*/{pattern}*") for pattern in team.paths if pattern.endswith("/")
    )
    return any(
        map(re.compile(directory_pattern).match, (f"/{directory}/" for directory in directories))
    ) or bool(name_pattern and any(map(re.compile(name_pattern).match, file_names)))


def _summarize_directories(
    directories: set[str], path_parts: Sequence[tuple[str, str, str]]
) -> tuple[str, ...]:
    file_counts = Counter(directory for directory, *_ in path_parts)
    counts_by_top_level: dict[str, Counter[str]] = {}
    for directory in sorted(directories):
        if directory and not directory.startswith("."):
            top_level, subdirectory, *_ = (*directory.split("/"), "")
            counts_by_top_level.setdefault(top_level, Counter())[subdirectory] += file_counts[directory]
    largest_directories = sorted(counts_by_top_level.items(), key=lambda item: -item[1].total())[
        :_MAX_DIRECTORIES
    ]
    return tuple(
        " ".join([f"{top_level}/", *[f"{name}/" for name, _ in counts.most_common() if name][:6]])
        for top_level, counts in largest_directories
    )


def _is_recent(path: Path) -> bool:
    return time.time() - path.stat().st_mtime < _MAX_STALE_SECONDS


def _get_index_signature(repository: Repository) -> list[object]:
    """Return a value that changes when git's index changes, without running git."""
    dot_git = repository.root / ".git"
    git_directory = (
        dot_git if dot_git.is_dir() else repository.root / dot_git.read_text().partition(":")[2].strip()
    )
    try:
        index_stat = (git_directory / "index").stat()
    except FileNotFoundError:
        return [str(git_directory)]
    return [str(git_directory), index_stat.st_mtime_ns, index_stat.st_size]
