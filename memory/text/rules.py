"""Recognizes English sentences that prescribe how work is done, rather than describe one thing."""

import re

_ARTIFACT_NOUNS = (
    "function|method|class|module|package|file|test|commit|change|type|variable|constant|name|import|export|"
    "comment|docstring|script|component|endpoint|route|handler|command|option|flag|setting|migration|error|"
    "exception|message|feature|api|symbol|interface|parameter|argument|pr|pull request|task|patch|fix|line"
)
_SINGULAR_ARTIFACT = rf"(?:{_ARTIFACT_NOUNS}|dependency|code)"
_PLURAL_ARTIFACT = rf"(?:(?:{_ARTIFACT_NOUNS})e?s|dependencies|code)"
_MODIFIERS = r"(?:(?!(?:the|an?|of|in|on|at|by|to|for|is|are|has|have)\b)[\w-]+ ){0,3}"
_CLAUSE_START = r"(?:^|[.:;!] |\n)[-*# ]*"
# Such as "every new public function", "all exported types" or "no new dependencies".
_QUANTIFIED_ARTIFACT = re.compile(
    rf"\b(?:(?:every|each|any) {_MODIFIERS}{_SINGULAR_ARTIFACT}|(?:all|no new|any) {_MODIFIERS}"
    rf"{_PLURAL_ARTIFACT})\b(?!-)",
    re.IGNORECASE,
)
_PRESCRIPTION = re.compile(
    "|".join(
        (
            r"\b(?:must|shall|should|(?:is|are) (?:mandatory|forbidden|banned|prohibited|not allowed))\b",
            r"\b(?:we|you) (?:always|never|do not|don't|prefer|avoid)\b",
            rf"(?:{_CLAUSE_START}|, )(?:please )?(?:always|never|do not|don't|avoid|prefer)\b",
            rf"{_CLAUSE_START}(?:please )?(?:every|each|all|use|keep|put|follow|ensure|make sure|"
            r"remember to|whenever|(?:when|before|after) (?:you|\w+ing))\s",
            rf"{_CLAUSE_START}(?:run|write|add|update|document|mention|name|prefix|raise|return) "
            r"(?:(?:an?|the|all|every|each) |`)",
            # A generic subject: "Public functions have docstrings", "A new module needs a test".
            rf"{_CLAUSE_START}(?:(?:new|public|private|exported|unit|error|log|commit) )*{_PLURAL_ARTIFACT} ",
            rf"{_CLAUSE_START}an? (?:new|public|private|exported) {_MODIFIERS}{_SINGULAR_ARTIFACT} ",
        )
    ),
    re.IGNORECASE,
)


def has_quantified_artifact(text: str) -> bool:
    """Return whether `text` is about every instance of a programming artifact, such as each function."""
    return bool(_QUANTIFIED_ARTIFACT.search(text))


def is_general_rule(text: str) -> bool:
    """Return whether `text` may govern a task with which it shares no word. In doubt, return True."""
    return has_quantified_artifact(text) or bool(_PRESCRIPTION.search(text))
