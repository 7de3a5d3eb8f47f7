"""The interview in which a user's agent fills in a skill. Each answer is written to the skill at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Annotated

from loomwork.memory.skills import drafts
from loomwork.memory.skills.format.contents import validate_size
from loomwork.memory.skills.format.front_matter import set_field
from loomwork.memory.skills.format.sections import RULE_HEADINGS, RULES_SECTION_TITLE
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.lookup import resolve_editable_directory
from loomwork.memory.skills.operations.parameters import SkillNameOrPath
from loomwork.memory.skills.storage.json_files import read_versioned_json, write_versioned_json
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias

_EMPTY_ANSWER = "none"
# Published values of `SkillInterviewState.phase`.
_DEFINITION_PHASE = "genesis"
_EXAMPLES_PHASE = "artifacts"
_RULES_PHASE = "intuition"
_DRY_RUN_PHASE = "dry run"


@dataclass(frozen=True)
class _InterviewQuestion:
    phase: str
    prompt: str
    headings: tuple[str, ...] = ()  # The section that receives the answers. If empty, they go to examples/.
    is_optional: bool = False


def _build_rule_question(key: str, prompt: str) -> _InterviewQuestion:
    return _InterviewQuestion(
        _RULES_PHASE, prompt, (RULES_SECTION_TITLE, RULE_HEADINGS[key]), is_optional=True
    )


_QUESTIONS_BY_KEY = {
    "purpose": _InterviewQuestion(
        _DEFINITION_PHASE, "Ask what the skill is for and when to use it. Answer in two sentences."
    ),
    "steps": _InterviewQuestion(
        _DEFINITION_PHASE, "Ask how the user last did this task. Give one answer for each step.", ("Steps",)
    ),
    "done": _InterviewQuestion(
        _DEFINITION_PHASE,
        "Ask how the user checks that the task was done correctly.",
        ("Definition of done",),
    ),
    "examples": _InterviewQuestion(
        _EXAMPLES_PHASE,
        "Ask for real inputs and the outputs that were right. Give them as text or as files, without "
        "secrets.",
        is_optional=True,
    ),
    "always": _build_rule_question("always", "Go through the examples, and ask what must hold every time."),
    "except-when": _build_rule_question(
        "except-when", "For each rule, ask when and why the user would make an exception."
    ),
    "edge-cases": _build_rule_question(
        "edge-cases", "Ask what has gone wrong before, and what a newcomer would miss."
    ),
    "rehearsal": _InterviewQuestion(
        _DRY_RUN_PHASE,
        "Follow SKILL.md on a fresh input, changing nothing, and show the user. Answer with input and "
        "result.",
    ),
    "corrections": _InterviewQuestion(
        _DRY_RUN_PHASE,
        "Ask what was wrong in the dry run, and give each correction as a rule. "
        "Any correction leads to another dry run.",
        (RULES_SECTION_TITLE, RULE_HEADINGS["edge-cases"]),
        is_optional=True,
    ),
}


@dataclass(frozen=True)
class SkillInterviewState:
    directory: str = field(metadata=alias("folder"))
    answered_keys: tuple[str, ...] = field(metadata=alias("answered"))
    phase: str
    question: str | None
    prompt: str | None = field(metadata=alias("ask"))
    next_step: str


def interview(
    library: Library,
    skill: SkillNameOrPath,
    question: Annotated[str | None, "The question to answer; omit it to get the next question"] = None,
    answers: Annotated[Sequence[str], "One answer for each step, rule or example"] = (),
    *,
    file: Annotated[Sequence[str], "A file to copy into examples/"] = (),
) -> SkillInterviewState:
    """Fill in a skill by asking the user: genesis, artifacts, intuition, dry run. It can be resumed."""
    directory = resolve_editable_directory(library, skill).resolve()
    progress_path = drafts.get_interview_path(library, directory)
    with library.acquire_lock():
        answered_keys = read_versioned_json(progress_path, answered=[])["answered"]
        if question is None and (answers or file):
            raise InvalidRequestError("Answers require a question.", next_step="Pass the question first.")
        if question is not None:
            non_empty_answers = [
                answer for answer in answers if answer.strip().lower().rstrip(".") not in ("", _EMPTY_ANSWER)
            ]
            _validate_answer(
                question,
                answered_keys,
                is_answered=bool(answers or file),
                is_empty=not (non_empty_answers or file),
            )
            _apply_answers(directory, question, non_empty_answers, list(map(library.resolve_path, file)))
            answered_keys = [key for key in _QUESTIONS_BY_KEY if key in (*answered_keys, question)]
            if question == "corrections" and non_empty_answers:
                answered_keys = [
                    key for key in answered_keys if _QUESTIONS_BY_KEY[key].phase != _DRY_RUN_PHASE
                ]
            write_versioned_json(progress_path, {"answered": answered_keys})
    if not (key := _find_next_question(answered_keys)):
        next_step = f"Review SKILL.md with the user, then run `loomwork skill publish {skill}`."
        return SkillInterviewState(str(directory), tuple(answered_keys), "finished", None, None, next_step)
    next_question = _QUESTIONS_BY_KEY[key]
    next_step = f"Run `loomwork skill interview {skill} {key} ANSWER...`"
    next_step += (
        f", with the answer `{_EMPTY_ANSWER}` if there is nothing." if next_question.is_optional else "."
    )
    return SkillInterviewState(
        str(directory), tuple(answered_keys), next_question.phase, key, next_question.prompt, next_step
    )


def _find_next_question(answered_keys: Sequence[str]) -> str | None:
    return next((key for key in _QUESTIONS_BY_KEY if key not in answered_keys), None)


def _validate_answer(key: str, answered_keys: Sequence[str], *, is_answered: bool, is_empty: bool) -> None:
    open_questions = [*answered_keys, *filter(None, [_find_next_question(answered_keys)])]
    if key not in open_questions:
        raise InvalidRequestError(
            f"The question {key[:50]!r} has not been asked.",
            next_step=f"Answer one of: {', '.join(reversed(open_questions))}.",
        )
    if not is_answered or (is_empty and not _QUESTIONS_BY_KEY[key].is_optional):
        raise InvalidRequestError(
            f"The question {key!r} needs an answer.", next_step=_QUESTIONS_BY_KEY[key].prompt
        )


def _apply_answers(directory: Path, key: str, answers: Sequence[str], files: Sequence[Path]) -> None:
    headings = _QUESTIONS_BY_KEY[key].headings
    if files and (headings or key == "purpose"):
        raise InvalidRequestError(
            f"The question {key!r} does not accept files.",
            next_step="Pass files in answer to the question 'examples'.",
        )
    if key == "purpose":
        description = drafts.validate_description(" ".join(answers))
        drafts.edit_instructions(directory, lambda text: set_field(text, "description", description))
    elif headings:
        drafts.add_section_items(directory, headings, answers, is_numbered=key == "steps")
    else:
        if missing_path := next((path for path in files if not path.is_file()), None):
            raise InvalidRequestError(f"{missing_path} is not a file.", next_step="Pass each file's path.")
        validate_size("The answer", len(files), sum(path.stat().st_size for path in files))
        examples = [(Path(path.name), path.read_bytes()) for path in files]
        examples += [
            (Path(f"{key.rstrip('s')}.md"), f"{answer}\n".encode(errors="replace")) for answer in answers
        ]
        saved_paths = [_save_example(directory, *example) for example in examples]
        if saved_paths:
            drafts.add_section_items(directory, ["Examples"], [f"`{path}`" for path in saved_paths])


def _save_example(directory: Path, file_name: Path, data: bytes) -> Path:
    (directory / "examples").mkdir(exist_ok=True)
    paths = (
        directory
        / "examples"
        / (file_name.with_stem(f"{file_name.stem}-{number}") if number > 1 else file_name)
        for number in count(1)
    )
    path = next(path for path in paths if not path.exists() or path.read_bytes() == data)
    path.write_bytes(data)
    return path.relative_to(directory)
