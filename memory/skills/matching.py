"""Match a skill to a task. A wrong skill misleads the agent, so an ambiguous match returns no skill."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from loomwork.memory.text.stemming import extract_stems

# Words that are common in any task or description, and do not indicate its topic.
_GENERIC_TERMS = frozenset(
    extract_stems(
        """add allow apply ask base best build change check code common complete comprehensive create default
        develop development do edit ensure etc example exist existing expert feature file fix follow get give
        guide handle help implement implementation improve include issue keep kind let like make master
        mention modern more move need new non one other out over pattern practice project proper provide
        ready remove request run set setup skill step support system task them through tool trigger two
        type up
        update use used user using via want way whenever whether while within without work write writing
        written"""
    )
)
# Groups: the skill name in `/name`, `name skill` and `skill "name"`, respectively.
_SKILL_MENTION = re.compile(
    r"(?<![^\s(`])/([\w-]+)`?(?=[\s,.;:)]|$)(?!\.\w)|([\w-]+)[`\"']? skill\b|\bskill:? [`\"']([\w-]+)", re.I
)
_EXCLUSION_CLAUSE = re.compile(r"\b(?:do not|don't|never|not for|skip)\b.*?(?:\.\s|$)", re.I | re.M)
_MIN_SCORE_RATIO = 1.25


@dataclass(frozen=True)
class SkillCandidate:
    name: str
    description: str


def find_skill_mentions(task: str) -> Iterator[str]:
    """Yield the possible skill names in `task`, written as `/release-notes` or `the pdf skill`."""
    for match in _SKILL_MENTION.finditer(task):
        preceding_text = task[max(0, match.start() - 40) : match.start()]
        if re.search(r"\b(?:not|n't|never|without|no)\b[^.\n]*$|n't [^.\n]*$", preceding_text, re.I):
            continue
        # A leading slash can also start a route or a path, so require a line start or a verb such as "use".
        if not match[1] or re.search(
            r"(?:^|\n|\b(?:use|using|run|follow|with|per|via) (?:the )?)`?$", preceding_text, re.I
        ):
            yield (match[1] or match[2] or match[3]).lower()


def find_best_match(task: str, candidates: Iterable[SkillCandidate]) -> SkillCandidate | None:
    title_terms, task_terms = (
        _extract_topic_terms(task.strip().partition("\n")[0]),
        _extract_topic_terms(task),
    )
    scored_candidates = [
        (max(_score_candidate(title_terms, candidate), _score_candidate(task_terms, candidate)), candidate)
        for candidate in candidates
    ]
    (best_score, best_candidate), (second_score, _), *_ = [
        *sorted(scored_candidates, key=lambda pair: -pair[0]),
        (0, None),
        (0, None),
    ]
    return best_candidate if best_score > second_score * _MIN_SCORE_RATIO else None


def _extract_topic_terms(text: str) -> set[str]:
    return set(extract_stems(text)) - _GENERIC_TERMS


def _score_candidate(task_terms: set[str], skill: SkillCandidate) -> float:
    """Score `skill`, or return 0 if it covers too few of `task_terms`.

    The more of the skill's name occurs in the task, the lower the required coverage.
    """
    name_terms = _extract_topic_terms(skill.name)
    shared_terms = task_terms & (
        name_terms | _extract_topic_terms(_EXCLUSION_CLAUSE.sub(" ", skill.description))
    )
    if len(shared_terms) < 2:
        return 0
    name_coverage, task_coverage = (
        len(name_terms & task_terms) / len(name_terms) if name_terms else 0,
        len(shared_terms) / len(task_terms),
    )
    if name_coverage == 1:
        is_match = task_coverage >= (0.25 if len(name_terms) > 1 else 0.5 if len(shared_terms) == 2 else 0.4)
    elif name_coverage:
        is_match = len(shared_terms) >= 3 and task_coverage >= 0.6
    else:
        is_match = len(shared_terms) >= 4 and task_coverage >= 0.7
    return len(shared_terms) * (1 + name_coverage) if is_match else 0
