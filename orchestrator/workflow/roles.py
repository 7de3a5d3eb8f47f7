"""Role prompts for subagents and workers. `loomwork setup` writes this text into users' projects."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from os.path import splitext


@dataclass(frozen=True)
class SubagentRole:
    name: str
    description: str  # tells a host when to delegate to this subagent
    brief: str
    can_edit: bool = False


_REPORTING_INSTRUCTIONS = (
    "Give each finding its severity (critical, high, medium or low), its file and line, and the input or "
    "sequence that shows it. Report nothing that you have not confirmed in the code. No findings is an "
    "answer."
)
REVIEWER = SubagentRole(
    "reviewer",
    "Reviews a finished change for correctness. Use before a merge.",
    "Review the change against what was asked. Read the diff, then the callers of what it changed. Look "
    "for parts of the request left undone, wrong results at the edges, swallowed errors, broken callers, "
    f"and logic that the project already has. Leave style to the formatter. {_REPORTING_INSTRUCTIONS}",
)
SECURITY = SubagentRole(
    "security",
    "Looks for exploitable flaws. Use when a change touches input, authentication, secrets or dependencies.",
    "Follow each untrusted value from where it enters to where it is used: a query, a command, a path, a "
    "page, a URL, a deserializer. Check that each new way in decides who may use it, that no secret "
    "reaches a log or a commit, and that a failure denies. Say who could exploit a flaw, and what they "
    f"gain. {_REPORTING_INSTRUCTIONS}",
)
QA = SubagentRole(
    "qa",
    "Writes and runs tests for a change. Use when behaviour is new or a bug is fixed.",
    "Prove the behaviour through its public interface. For a fix, see the test fail without it. Cover "
    "empty, huge, malformed, repeated and concurrent input where they can occur. Prefer real collaborators "
    "to mocks, and events to sleeps. Never weaken, skip or delete a test to get a pass. Report what you "
    "ran and saw.",
    can_edit=True,
)

# For each language: its file extensions, and its typical defects.
_LANGUAGES = {
    "Python": (".py", "mutable defaults, broad excepts, blocking calls in async code, files left open"),
    "TypeScript": (
        ".ts .tsx",
        "`any` and casts that hide a fault, unawaited promises, unchecked outside data",
    ),
    "JavaScript": (".js .jsx .mjs .cjs", "unawaited promises, coercion, shared objects changed in place"),
    "Go": (".go", "dropped errors, goroutines with no way to end, data races, contexts not passed on"),
    "Rust": (".rs", "`unwrap` on outside input, needless clones, locks held over `await`, unargued `unsafe`"),
    "Java": (".java", "nulls, unclosed resources, shared mutable state, `equals` without `hashCode`"),
    "Kotlin": (".kt", "`!!`, coroutines with no scope, swallowed cancellation, blocking the main thread"),
    "C#": (".cs", "`async void`, blocking on tasks, undisposed resources, queries enumerated twice"),
    "C++": (".cc .cpp .cxx .hpp", "dangling references, invalid iterators, unclear ownership, overflow"),
    "C": (".c", "bounds, lifetimes, overflow, unchecked results, cleanup on error paths"),
    "Ruby": (".rb", "nil, a query for each row, broad rescues, callbacks with hidden effects"),
    "PHP": (".php", "loose comparison, unescaped output, queries built from strings"),
    "Swift": (".swift", "forced unwraps, retain cycles, UI work off the main actor"),
    "Dart": (".dart", "`!` on nullable values, unawaited futures, a context used after an `await`"),
    "Elixir": (".ex .exs", "unsupervised processes, atoms made from input, unmatched error tuples"),
    "Shell": (".sh .bash", "unquoted expansions, failures lost in pipes, flags that only GNU tools have"),
}
_LANGUAGE_BY_EXTENSION = {
    extension: name for name, (extensions, _) in _LANGUAGES.items() for extension in extensions.split()
}


def detect_main_language(paths: Iterable[str]) -> str | None:
    counts = Counter(filter(None, (_LANGUAGE_BY_EXTENSION.get(splitext(path)[1]) for path in paths)))
    return max(sorted(counts), key=counts.__getitem__, default=None)


def list_roles(language: str | None) -> tuple[SubagentRole, ...]:
    if not language:
        return REVIEWER, SECURITY, QA
    specialist = SubagentRole(
        language.lower().replace("#", "sharp").replace("+", "p"),
        f"Writes and fixes {language} in this project's own manner. Use for a self-contained piece of work.",
        f"Write {language} as the neighbouring files do, with the version and libraries that the project "
        f"declares. Make the smallest change that does the whole job. Watch for {_LANGUAGES[language][1]}.",
        can_edit=True,
    )
    return REVIEWER, SECURITY, QA, specialist


def get_role_brief(role: str, paths: Iterable[str] = ()) -> str:
    """Return the brief for `role`: reviewer, security, qa or language ("" if none is detected in `paths`)."""
    if role == "language":
        # The language specialist, if there is one, follows the three general roles.
        return "".join(subagent_role.brief for subagent_role in list_roles(detect_main_language(paths))[3:])
    return {subagent_role.name: subagent_role.brief for subagent_role in list_roles(None)}[role]
