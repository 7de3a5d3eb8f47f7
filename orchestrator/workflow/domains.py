"""Common software domains: the keywords and paths that identify each, and its review focus."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class DomainTeam:
    """A review team for one domain."""

    name: str
    focus: str
    paths: tuple[str, ...] = ()  # .gitignore patterns
    keywords: tuple[str, ...] = ()


def build_team(name: str, focus: str, paths: str, keywords: str) -> DomainTeam:
    return DomainTeam(name, focus, tuple(paths.split()), tuple(keywords.split()))


SOFTWARE_TEAMS = (
    build_team(
        "frontend",
        "What users see: loading, empty and error states, keyboard and screen-reader use, small screens.",
        "*.tsx *.jsx *.vue *.svelte *.css *.scss frontend/ components/ templates/",
        "ui frontend page screen button modal form css style layout component react vue angular svelte "
        "browser dropdown navbar sidebar dashboard tsx jsx",
    ),
    build_team(
        "api",
        "Contracts with callers: validation, status codes, compatibility, idempotence.",
        "api/ routes/ controllers/ handlers/ backend/ server/ *.proto *.graphql openapi.* urls.py",
        "api endpoint route backend server graphql grpc webhook controller middleware",
    ),
    build_team(
        "database",
        "Stored data: migrations that keep it, transactions, indexes, the number of queries.",
        "migrations/ migrate/ db/ *.sql *.prisma models.py",
        "database db sql schema migration query column postgres mysql sqlite mongodb redis orm backfill",
    ),
    build_team(
        "security",
        "Who may do what: authentication, authorization, secrets, untrusted input.",
        "auth/ security/ auth.* permissions.*",
        "security auth authentication authorization login password token permission secret oauth sso "
        "encryption xss csrf injection vulnerability cookie",
    ),
    build_team(
        "infrastructure",
        "Build and deployment: repeatable builds, least privilege, rollback, what happens on failure.",
        "Dockerfile* *compose.y*ml .github/workflows/ .gitlab-ci.yml *.tf k8s/ helm/ infra/ deploy/",
        "ci docker dockerfile kubernetes k8s terraform deploy deployment aws helm nginx monitoring",
    ),
    build_team(
        "mobile",
        "Phones: lifecycle, lost connections, permissions, older app versions still in use.",
        "android/ ios/ *.xcodeproj/ *.dart",
        "mobile android ios iphone flutter",
    ),
    build_team(
        "data",
        "Data and models: leakage, reproducible runs, missing values, changes of schema.",
        "*.ipynb notebooks/ dags/ dbt_project.yml",
        "dataset etl notebook train training analytics embedding dataframe",
    ),
    build_team(
        "tests",
        "Proof: each changed behaviour has a test that fails without the change, and none was weakened.",
        "test/ tests/ spec/ __tests__/ test_*.py *_test.* *.test.* *.spec.*",
        "test coverage flaky pytest jest fixture mock e2e",
    ),
    build_team(
        "docs",
        "What readers are told: examples that run, and nothing left that the change made false.",
        "docs/ doc/",
        "doc documentation document readme changelog docstring tutorial guide",
    ),
)


def extract_words(text: str) -> set[str]:
    """Return the words of `text` in lowercase singular form, splitting camelCase and snake_case names."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text).lower())
    return {re.sub(r"(?<=..)ies$", "y", word).removesuffix("s") if len(word) > 3 else word for word in words}


@lru_cache(maxsize=2**12)
def _extract_keyword_words(keyword: str) -> frozenset[str]:
    return frozenset(extract_words(keyword))


def find_matching_teams(text: str, teams: Iterable[DomainTeam]) -> tuple[DomainTeam, ...]:
    words = extract_words(text)
    return tuple(
        team
        for team in teams
        if any(
            (keyword_words := _extract_keyword_words(keyword)) and keyword_words <= words
            for keyword in (team.name, *team.keywords)
        )
    )
