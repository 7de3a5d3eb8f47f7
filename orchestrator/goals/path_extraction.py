"""Extracts the file paths that a task's text mentions."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

_FENCED_CODE_BLOCK = re.compile(r"^[ \t]*(`{3,}+|~{3,}+).*?(?:^[ \t]*\1|\Z)", re.MULTILINE | re.DOTALL)
# Includes the `[id]` and `(group)` segments of file-based routers.
_PATH_CHARACTER = r"(?:[\w.@+$-]|\[[\w.]++\](?!\()|(?<=/)\(\w++\)(?=/))"
_PATH_CANDIDATE = re.compile(rf"(?<![\w.@+$/*:\]}}-])(?:{_PATH_CHARACTER}|/)++(?![(*{{<])")
# "per plan.md" refers to a file that is only read, which tasks can do concurrently.
_REFERENCE_PHRASE = re.compile(
    r"\b(?:per|see|cf\.?|following|according to|refer to|based on|as in|like|mirroring"
    r"|(?:defined|described|specified|documented|listed) in)[ :(`*]*(?:the )?`?$",
    re.IGNORECASE,
)
_KNOWN_FILE_EXTENSION = re.compile(
    r"pyi?|ipynb|[mc]?[jt]sx?|vue|svelte|astro|go|mod|rs|java|kts?|scala|rb|php|cs|csproj|fs|swift|[ch](?:pp)?"
    r"|cc|dart|exs?|erl|hs|lua|zig|(?:ba)?sh|ps1|sql|prisma|proto|graphql|html|s?css|less|mdx?|rst|txt|jsonl?"
    r"|ya?ml|toml|ini|cfg|conf|xml|csv|lock|gradle|tf|cmake|properties|svg|png"
)
_EXTENSIONLESS_NAMES = re.compile(
    r"(?:Make|Docker|Just|Gem|Rake|Proc)file|\.(?:\w+ignore|env(?:\.\w+)?|[a-z]{3,}rc)"
)
_PRODUCT_NAMES = re.compile(
    r"(?:Node|Next|Nuxt|Vue|React|Express|Nest|Three|Chart|D3|Alpine|Ember|Auth|Commander)\.js|node\.js"
)
_HOSTNAME_PREFIX = re.compile(r"[\w.-]+\.(?:com|org|net|io|dev)/")


def resolve_mentioned_files[Key: Hashable](texts: Mapping[Key, str]) -> dict[Key, tuple[str, ...]]:
    """Return the paths in each of `texts`. A bare file name is expanded if exactly one full path has it."""
    paths_by_key = {key: list(find_paths(text)) for key, text in texts.items()}
    paths_by_name: dict[str, set[str]] = defaultdict(set)
    for paths in paths_by_key.values():
        for path in paths:
            if "/" in path:
                paths_by_name[path.rpartition("/")[2]].add(path)
    unique_path_by_name = {name: paths.pop() for name, paths in paths_by_name.items() if len(paths) == 1}
    return {
        key: tuple(dict.fromkeys(unique_path_by_name.get(path, path) for path in paths))
        for key, paths in paths_by_key.items()
    }


def find_paths(text: str) -> Iterator[str]:
    if "." not in text and "file" not in text:
        return
    text = _FENCED_CODE_BLOCK.sub("", text)
    for candidate_match in _PATH_CANDIDATE.finditer(text):
        path = candidate_match[0].rstrip(".").removeprefix("./")
        if ("." in path or path.endswith("file")) and _is_file_path(path):
            start = candidate_match.start()
            if not _REFERENCE_PHRASE.search(text, max(0, start - 24), start):
                yield path.lstrip("/")


def _is_file_path(path: str) -> bool:
    directory, _, name = path.rpartition("/")
    stem, _, extension = name.rpartition(".")
    if path.startswith("//") or _HOSTNAME_PREFIX.match(path) or _PRODUCT_NAMES.fullmatch(name):
        return False
    if _EXTENSIONLESS_NAMES.fullmatch(name) or (stem and _KNOWN_FILE_EXTENSION.fullmatch(extension)):
        return True
    return bool(directory and stem) and extension.isalpha() and extension.islower() and len(extension) <= 6
