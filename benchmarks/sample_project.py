"""Fill a project's repository and memory with generated content, at a multiple of a typical size."""

import json
from contextlib import closing
from pathlib import Path

from loomwork.memory.briefing_log import BriefingLog
from loomwork.memory.database.store import SqliteStore
from loomwork.memory.lessons import Lesson, LessonKind, LessonStore
from tests.support.harness import CliHarness

WORDS = ("cart", "invoice", "refund", "ledger", "export", "login", "token", "cache", "queue", "mail", "audit")


def find_database(harness: CliHarness) -> Path:
    return next(harness.state_directory.glob("projects/*/loomwork.db"))


def generate_phrase(number: int) -> str:
    return " ".join(WORDS[number // len(WORDS) ** position % len(WORDS)] for position in range(3))


def generate_modules(module_count: int) -> dict[str, str]:
    return {
        f"app/m{index}.py": f"import app.m{index // 2}\n\n"
        f"def {generate_phrase(index).replace(' ', '_')}(): ...\n"
        for index in range(module_count)
    }


def write_facts_file(harness: CliHarness, fact_count: int) -> Path:
    """Write a file for `memory import`, and return its path."""
    facts = (
        json.dumps({"text": f"The {generate_phrase(index)} job of team{index} runs at night."})
        for index in range(fact_count)
    )
    (facts_path := harness.artifact_directory / "facts").write_text("\n".join(facts))
    return facts_path


def populate_project(harness: CliHarness, scale_factor: int) -> None:
    """Per unit of `scale_factor`, add 1,000 facts, 100 pages, 100 skills and 300 modules."""
    harness.commit_files(generate_modules(300 * scale_factor))
    for index in range(100 * scale_factor):
        (skill_directory := harness.directory / f"home/.claude/skills/s{index}").mkdir(parents=True)
        (skill_directory / "SKILL.md").write_text(
            f"---\nname: s{index}\ndescription: Do the {generate_phrase(index)}.\n---\n"
            f"{generate_phrase(index + 7) * 50}"
        )
    harness.run_cli("memory", "import", write_facts_file(harness, 1000 * scale_factor)).assert_exit_code(0)
    pages = find_database(harness).with_name("wiki") / "pages"
    pages.mkdir(parents=True)
    for index in range(100 * scale_factor):
        (pages / f"p{index}.md").write_text(
            f"# Page {index}\n\n{generate_phrase(index)} [[p{index // 2}]]\n" * 5
        )


def generate_lesson(number: int) -> Lesson:
    return Lesson(
        list(LessonKind)[number % len(LessonKind)],
        f"The {generate_phrase(number)} check of team{number} fails when the input is empty.",
        goal="earlier",
        task=f"t{number}",
        title=f"Change the {generate_phrase(number + 3)}",
        paths=(f"app/m{number}.py", f"app/m{number // 2}.py"),
    )


def populate_lessons(harness: CliHarness, scale_factor: int) -> None:
    """Per unit of `scale_factor`, add 100 lessons, and 100 tasks that were briefed with 20 items each."""
    with closing(SqliteStore(find_database(harness))) as store:
        lesson_store, briefing_log, count = LessonStore(store), BriefingLog(store), 100 * scale_factor
        lesson_ids = [lesson_store.record_lesson(generate_lesson(number)).id for number in range(count)]
        for number in range(count):
            item_ids = [lesson_ids[(number + 7 * offset) % count] for offset in range(5)]
            item_ids += (f"f{1 + (number + 11 * offset) % count}" for offset in range(15))
            briefing_log.record_briefing("earlier", f"t{number}", item_ids)
            if number % 4 == 0:
                briefing_log.record_failure("earlier", f"t{number}")
            briefing_log.record_landing("earlier", f"t{number}")
