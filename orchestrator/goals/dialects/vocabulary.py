"""The words for what structure cannot show: criteria, optional work, priorities and manual checks.

Each pattern lists word stems in several languages, and is matched against lowercase words that are
separated by single spaces.
"""

import re
import unicodedata
from functools import lru_cache

from loomwork.orchestrator.goals.dialects.ordinals import parse_ordinal

_CRITERIA = (
    r"(?:crit[eéè]r|kr[iy]teri|m[eé]tr[iy][ckq]|критер|tiêu chí|标准|標準|基準|条件|條件|기준|조건)\w*"
)
_ACCEPTANCE = (
    r"(?:acc?e[pit]t|akzept|akcept|abnahme|suc[cs]?[eè]s|[eé]xit|erfolg|réussite|complet|conclus|finaliza|done"
    r"|pronto|при[её]м|успе|готовн|заверш|kabul|chấp nhận"
    r"|验收|驗收|成功|完成|完了|受け?入|수용|인수|완료|성공)\w*"
)
_CJK_QUALIFIER = r"[\u3040-\u9fff]{0,4}?"  # these scripts have no spaces between words
_CRITERIA_HEADING = re.compile(
    rf"{_CJK_QUALIFIER}{_ACCEPTANCE} ?{_CRITERIA}|{_CRITERIA} (?:\w{{1,4}} ){{0,2}}{_ACCEPTANCE}"
    r"|defini\w+ (?:of|de|di) (?:done|pronto|hecho|terminado)|done when|acceptance|验收|驗收"
)
_VALIDATION_HEADING = re.compile(
    r"(?:\w+ ){0,2}(?:validation|verification|review|acceptance|completion|completeness|quality|qa) checklist"
    r"|(?:\w+ )?(?:acceptance|success|completion) criteria(?: validation| checklist)?"
)
_CHECKLIST_WORD = re.compile(r"check ?list|чек ?лист|清单|清單|チェックリスト|체크리스트|확인표")
_EVALUATION_WORD = re.compile(
    r"\b(?:v[eé]rif|valida|final\b|suc[cs]?es|éxito|erfolg|acc?e[pit]t|abnahme|провер|финал)"
    r"|验收|验证|最终|最終|検証|검증|최종"
)
_COMMANDS_HEADING = re.compile(r"(?:validation|verification|verify|test) commands?|quality gates?")
_OPTIONAL = r"op[tcz]ion(?:al[ei]?|nel(?:le)?s?)|opciona\w+|опциональн\w+|可选|可選|任意|선택(?: ?사항|적)?"
_OPTIONAL_HEADING = re.compile(
    r"(?:optional|future|nice to haves?|stretch|deferred|someday|post mvp)"
    r"(?: (?:enhancement|work|improvement|feature|task|idea|goal|item|consideration|future|todo|plan"
    r"|extension|direction|phase|roadmap|scope|backlog)s?)*"
    rf"|out of scope|non goals?|won t (?:do|fix)|post completion|open questions|{_OPTIONAL}"
    r"|(?:\w+ )?futur[oa]s?|f(?:o|ue)ra d\w+ (?:escopo|alcance)|(?:将来|今後|未来|향후) ?\w{0,5}"
)
_OPTIONAL_SUFFIX = re.compile(rf"[(\[\uff08](?:{_OPTIONAL})[)\]\uff09]\W*$", re.IGNORECASE)
_OPTIONAL_TITLE = re.compile(
    rf"(?:\S*\d\S* )?(?:\[\w+\] ?)*[*_]*(?:[(\[\uff08](?:{_OPTIONAL})[)\]\uff09]|(?:{_OPTIONAL})[*_]*:)",
    re.IGNORECASE,
)
_MANUAL = r"(?:manu[ae]l\w*|manuais|human(?! readable)|ручн\w+|вручную|手动|手動|人工|수동)"
_CHECK = (
    r"(?:v[eé]rif|valida|test|check|qa\b|review|prueba|prüf|провер|тест"
    r"|验证|驗證|测试|測試|验收|確認|テスト|検証|테스트|검증|확인)"
)
_MANUAL_CHECK = re.compile(
    rf"(?:(?:user|final|perform|run|do) )?{_MANUAL} ?(?:\w+ ){{0,2}}?{_CHECK}\w*+"
    r"(?! (?:guide|doc|script|plan|button|mode|page|queue|endpoint|flow|workflow|feature|support|ui\b))"
    r"|ask (?:the )?user to (?:confirm|verify)$|user acceptance test(?:ing)?$"
    rf"|{_CHECK}\w* (?:manu[ae]l\w*|manuais)(?: e2e)?$"
    rf"|{_CHECK}\w* (?:\w+ ){{0,8}}(?:manually|manualmente|manuellement|by hand)\b"
)
_MANUAL_TAG = re.compile(r"[(\[](?:manual|human)[)\]]", re.IGNORECASE)
_CLAUSE_DELIMITER = re.compile(r"[:()\uff1a]| [\u2013\u2014-] ")
# An ordinal's label has at most four letters.
_PHASE_LABEL = re.compile(
    r"phas|fa[sz][ea]|stag|step|[eé]tap|pass?o?|schr|mile|этап|фаза|шаг|阶段|階段|第|フェーズ"
)
_STEPS_HEADING = re.compile(
    r"(?:\w+ )?(?:steps|\w*schritte|pass?os|[eé]tap[ae]s|шаги|этапы)|\w{0,4}(?:步骤|步驟|手順)"
)
_CHECK_HEADING = re.compile(
    rf"(?:\w+ ){{0,3}}{_CJK_QUALIFIER}(?:{_CHECK}(?! ?list)|{_CRITERIA}|sign off)\w*(?: \w+){{0,3}}"
)
_WORK_WORD = re.compile(r"\b(?:impl[eé]ment|task|to ?do|add\b|write|fix|реализ)|実装|实现|實作|구현")
_CLOSING_WORD = (
    rf"(?:{_CHECK}|deploy|déploi|despliegue|release|publi|rollout|部署|发布|デプロイ|リリース|배포)\w*"
)
_CLOSING_HEADING = re.compile(rf"(?:\w+ )?{_CLOSING_WORD}(?: \w+){{0,2}}")
_PRIORITY = r"(?:priori\w+|приоритет\w*|优先级|優先度|우선 ?순위|term|pr?l?azo|terme)"
# By rank. A level counts next to a word for priority or term, or as a whole heading.
_PRIORITY_LEVELS = (
    r"cr[ií]ti\w+|highest|urgent\w*|immediate|must have|紧急|緊急|긴급",
    r"high|alta|haute|hohe?|высок\w+|高|높\w+|should have|short|c[ou]rto|court|短期|단기",
    r"medium|normal|m[eé]di[ao]\w*|moyen\w*|mitt\w*el|mittlere|средн\w+|中|중간|mid|中期|중기|could have",
    r"low|baja|baixa|basse|niedrige?|низк\w+|低|낮\w+|longo?|largo|长期|長期|장기",
)
_PRIORITY_HEADINGS = [
    re.compile(rf"^(?:{level})$|\b(?:{level}) ?{_PRIORITY}|{_PRIORITY} ?(?:{level})\b")
    for level in _PRIORITY_LEVELS
]
_PRIORITY_NUMBER = re.compile(r"\bpriority (\d)\b|^p(\d)\b")
_PARENTHESIZED_TEXT = re.compile(r"\([^()]*\)")
_MAX_HEADING_LENGTH = 200


@lru_cache(maxsize=256)
def normalize_heading(heading: str) -> str:
    """Return the lowercase words of `heading`, without ordinal, parenthesized text, emphasis or emoji."""
    ordinal = parse_ordinal(heading)
    return (ordinal and normalize_words(ordinal.rest)) or normalize_words(heading)


def normalize_words(text: str) -> str:
    text = unicodedata.normalize("NFKC", text[:_MAX_HEADING_LENGTH]).lower()
    return " ".join(re.findall(r"[^\W_]+", _PARENTHESIZED_TEXT.sub("", text)))


@lru_cache(maxsize=256)
def is_criteria_heading(heading: str) -> bool:
    return bool(_CRITERIA_HEADING.fullmatch(normalize_heading(heading)))


def is_commands_heading(heading: str) -> bool:
    return bool(_COMMANDS_HEADING.fullmatch(normalize_heading(heading)))


@lru_cache(maxsize=256)
def is_rubric_equivalent_heading(heading: str) -> bool:
    """Return whether `heading` can only introduce criteria, so that a code span under it is a command."""
    return (
        is_criteria_heading(heading)
        or is_commands_heading(heading)
        or bool(_VALIDATION_HEADING.fullmatch(normalize_heading(heading)))
    )


@lru_cache(maxsize=256)
def is_evaluation_heading(heading: str) -> bool:
    words = normalize_heading(heading)
    # A checklist of implementation steps, which is the other common kind, has no evaluation word.
    return is_rubric_equivalent_heading(heading) or bool(
        _CHECKLIST_WORD.search(words) and _EVALUATION_WORD.search(words) and not is_work_heading(heading)
    )


@lru_cache(maxsize=256)
def is_check_heading(heading: str) -> bool:
    """Return whether `heading` names checks, such as `Test plan`. This alone does not make them criteria."""
    return bool(_CHECK_HEADING.fullmatch(normalize_heading(heading)))


@lru_cache(maxsize=256)
def is_work_heading(heading: str) -> bool:
    return bool(_WORK_WORD.search(normalize_heading(heading)))


@lru_cache(maxsize=256)
def is_optional_heading(heading: str) -> bool:
    return bool(_OPTIONAL_HEADING.fullmatch(normalize_heading(heading)) or _OPTIONAL_SUFFIX.search(heading))


def is_optional_title(title: str) -> bool:
    return bool(_OPTIONAL_TITLE.match(title))


@lru_cache(maxsize=256)
def is_steps_heading(heading: str) -> bool:
    """Return whether `heading` introduces a procedure, whose items are sequential."""
    return bool(_STEPS_HEADING.fullmatch(normalize_heading(heading)))


def is_closing_heading(heading: str) -> bool:
    """Return whether `heading` names the testing or the release of the work above it."""
    return bool(_CLOSING_HEADING.fullmatch(normalize_heading(heading)))


@lru_cache(maxsize=256)
def parse_priority_rank(heading: str) -> int | None:
    """Return the priority that `heading` states, where 0 is the highest, or None."""
    for text in (normalize_words(heading), normalize_words(heading.replace("(", " "))):
        if match := _PRIORITY_NUMBER.search(text):
            return int(match[1] or match[2])
        for rank, pattern in enumerate(_PRIORITY_HEADINGS):
            if pattern.search(text):
                return rank
    return None


def is_phase_label(label: str) -> bool:
    """Return whether an ordinal's `label` names a stage of work, unlike `Option` or `Risk`."""
    return bool(_PHASE_LABEL.fullmatch(label))


@lru_cache(maxsize=256)
def is_manual_check_title(title: str) -> bool:
    """Return whether a clause of `title` starts by asking a person for a check."""
    title = title[:_MAX_HEADING_LENGTH]
    if not re.search(rf"{_MANUAL}|by hand|user", title, re.IGNORECASE):
        return False
    return bool(_MANUAL_TAG.search(title)) or any(
        _MANUAL_CHECK.match(normalize_words(clause)) for clause in _CLAUSE_DELIMITER.split(title)
    )
