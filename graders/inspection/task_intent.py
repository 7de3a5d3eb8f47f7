"""Decides whether a task's text asks for the kind of change that would otherwise be hollow."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from loomwork.graders.inspection.hollow import HollowChange, HollowKind, split_words

# Each term is a regular expression for the start of a word. After the names of tools and conventions, which
# are the same in every language, come English, Romance, Germanic, Slavic and other languages, and CJK.
_TERMS_BY_KIND = {
    HollowKind.COMMENTS: r"""
        (js|ts|go|java|rust|py|k|api)?docs?\b docstr doxygen sphinx spdx todo fixme 📝 💡 📄
        comment document explain explanat describe clarif mention (copyright|licen[cs]e).(header|notice)
        add.(an?.)?(note|description|example)
        coment explica expliq spieg kommentar kommentier dokument erkl[äa]r коммент коментар документ поясн
        komentar komentář yorum belge aç.kla chú\sthích tài\sliệu σχόλι τεκμηρ تعليق توثيق הער תיעוד टिप्पण
        注释 註釋 註解 文档 文檔 说明 說明 コメント ドキュメント 説明 주석 문서 설명""",
    HollowKind.FORMATTING: r"""
        black\b prettier dprint (go|rust|ox|sh)?fmt gofumpt clang-format autopep pep.?8 yapf
        editorconfig crlf 🎨
        (re|auto)format ^\W*format format(t|e|a|i|o) code.format styl whitespace spacing (re|de)?indent rewrap
        (blank|empty|long).line line.(length|ending|break|wrap) trailing.(comma|space|newline) tabs\b
        (single|double).quot semicolon cosmetic
        estilo sangr espaci espaç mise\sen\sforme einrück leerzeich opmaak
        формат отступ відступ пробел пробіл стил wcięc biçim định\sdạng μορφοπ تنسيق עיצוב
        格式化 缩进 縮排 空格 排版 风格 フォーマット 整形 インデント 空白 포맷 서식 들여쓰기 공백""",
    HollowKind.STUBS: r"""
        stub scaffold skelet placeholder boilerplate no-?op\b dummy empty.(func|method|class|file|module) 🚧
        esqueleto squelette scheletro esboço ébauche platzhalter gerüst заглуш каркас szkielet zaślep iskelet
        存根 占位 佔位 骨架 脚手架 スタブ 雛形 ひな形 스텁 뼈대""",
    HollowKind.SUPPRESSIONS: r"""
        noqa nolint nosec pragma (eslint|ts|type).{1,2}(disable|ignore|expect) suppress silenc ignor
        disabl exclud mute\b false.positive supprim suprim unterdrück подав игнор 忽略 抑制 無視 무시""",
}
# A linter may demand other formatting, or other wording in an existing comment.
_LINTER_TERMS = r" ruff biome flake8 (es|ox|py|go)?lint pre-commit autofix 🚨"
_TERMS_BY_KIND[HollowKind.FORMATTING] += _LINTER_TERMS
# These ask only for a change to existing comments.
_REVISION_TERMS = r"""
    codespell readme changelog ✏ typos?\b (mis)?spell gramma punctuat reword wording rephras descripti
    copyright licen[cs] years?\b example links?\b urls?\b notes?\b help\b deprecat clean tidy
    errata ortogr orthogr coquille refus[oi] tippfehler rechtschreib typfout stavfel lizenz опечат одрук
    лиценз ліценз literówk překlep yaz.m chính\stả 错别字 錯字 拼写 版权 誤字 タイポ 著作権 오타 저작권"""
_COMMIT_TYPES_BY_KIND = {
    HollowKind.COMMENTS: re.compile(r"(?m)^\W*(docs?|style)(\(.*\))?!?:|^\w+\(docs?\):"),
    HollowKind.FORMATTING: re.compile(r"(?m)^\W*style(\(.*\))?!?:"),
}
# "Add retries and docs" asks for more than comments, and so does a feature.
_SECONDARY_CLAUSE = re.compile(r"( and | & |; |^feat\b).*", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?]\s|。|\n\s*\n")
_MIN_QUOTED_WORD_LENGTH = 4


@dataclass(frozen=True)
class TaskWording:
    headings: tuple[str, ...]  # the titles of the goal, the task's sections and the task
    details: str = ""

    @property
    def summary(self) -> str:
        """The text that states the kind of change. Later sentences of `details` list secondary work."""
        return "\n".join([*self.headings, _SENTENCE_END.split(self.details.strip(), maxsplit=1)[0]])

    def has_all_terms(self, terms: Sequence[str]) -> bool:
        text = "\n".join([*self.headings, self.details])
        return bool(terms) and all(
            re.search(rf"(?<![A-Za-z0-9]){re.escape(term)}(?![A-Za-z0-9])", text) for term in terms
        )


def is_change_requested(change: HollowChange, wording: TaskWording) -> bool:
    """Whether the task asks for `change`.

    Added comments are never evidence, since an agent can copy the task into one.
    """
    text = wording.summary.casefold()
    if HollowKind.SUPPRESSIONS in change.kinds:
        return bool(_find_terms(_TERMS_BY_KIND[HollowKind.SUPPRESSIONS], text))
    commit_types = filter(None, map(_COMMIT_TYPES_BY_KIND.get, change.kinds))
    if any(pattern.search(text) for pattern in commit_types) or _is_correction_quoted(change, text):
        return True
    if change.revises_comments and HollowKind.STUBS not in change.kinds:
        term_lists = [_REVISION_TERMS, _LINTER_TERMS, *map(_TERMS_BY_KIND.__getitem__, change.kinds)]
        return any(_find_terms(terms, text) for terms in term_lists)
    # In "Parse nested comments", the term names something in the code.
    return any(
        change.code_words.isdisjoint({term, term.removesuffix("s"), f"{term}s"})
        for kind in change.kinds
        for term in _find_terms(_TERMS_BY_KIND[kind], _SECONDARY_CLAUSE.sub("", text))
    )


def _find_terms(terms: str, text: str) -> list[str]:
    # Only Latin and Cyrillic letters delimit a word, since CJK text has no spaces.
    pattern = rf"(?<![a-z\u0430-\u044f_])(?:{'|'.join(terms.split())})[a-z]*"
    return [match[0] for match in re.finditer(pattern, text, re.MULTILINE)]


def _is_correction_quoted(change: HollowChange, text: str) -> bool:
    """Whether `text` contains a word that `change` replaces in a comment, such as a misspelling or a year."""
    task_words = {word for word in split_words(text) if len(word) >= _MIN_QUOTED_WORD_LENGTH}
    return any(
        not task_words.isdisjoint({word, *corrections})
        for word in change.removed_words - change.code_words
        if (corrections := get_close_matches(word, change.added_words, cutoff=0.75))
    )
