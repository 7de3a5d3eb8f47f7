"""The tree that the structural merge operates on, for source code, data files and prose alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from functools import cached_property

MAX_SIBLING_COUNT = 30_000
_MAX_LABEL_CHARACTERS = 60

type SortKey = tuple[str | int, ...]


class MergeDeclinedError(Exception):
    """The conflict needs judgement. The message is the reason, for the agent that will resolve it."""


class DuplicateNameError(MergeDeclinedError):
    """Both sides define one name. A merge by lines is not tried, since it could keep both definitions."""


class NodeRole(Enum):
    """Whether the position of a node among its siblings has meaning."""

    TOKEN = auto()  # a keyword, operator or bracket
    ORDERED = auto()  # it has: a positional argument, a decorator, any unknown syntax
    STATEMENT = auto()  # it depends on the statement's `StatementEffects`
    MEMBER = auto()  # it has not: a definition, a test, an entry of a collection, a list item
    IMPORT = auto()  # like MEMBER, but a linter may require a sort order
    COMMENT = auto()
    TEXT = auto()  # a line of prose


class NodeRank(IntEnum):
    """The order of nodes that the two sides insert at one position. Equal ranks keep the landing order."""

    OPENING_BRACKET = auto()
    HEADER = auto()  # an import, or a TOML key, which must precede the tables
    BODY = auto()
    SECTION = auto()  # it would contain anything that follows it
    FOOTER = auto()  # `if __name__ == "__main__"`, or a comment on the node that follows the insertion
    CLOSING_BRACKET = auto()


@dataclass(frozen=True)
class Gap:
    """The text between two siblings, without comments."""

    has_comma: bool = False
    whitespace: bytes = b""

    @property
    def newline_count(self) -> int:
        return self.whitespace.count(b"\n")


@dataclass(frozen=True)
class StatementEffects:
    # Each variable is a path of names, such as (b"self", b"timeout").
    reads: frozenset[tuple[bytes, ...]] = frozenset()
    writes: frozenset[tuple[bytes, ...]] = frozenset()
    has_side_effect: bool = False
    can_raise: bool = False
    can_jump: bool = False  # return, break, continue or yield


@dataclass(frozen=True)
class ParameterPosition:
    """The index at which callers of `callee` can pass a parameter by position."""

    callee: bytes
    index: int


@dataclass(frozen=True, eq=False)
class Node:
    """A span of a file. `text` equals the rendering of `children`, if there are any."""

    kind: str
    text: bytes
    role: NodeRole
    gap: Gap = Gap()  # before the node
    trailing_comment: bytes = b""  # on the node's last line, after any comma, with its leading whitespace
    key: bytes | None = None  # identifies the node among its siblings, even if its text changes
    names: frozenset[bytes] = frozenset()  # the names that it defines in its parent's scope
    is_open: bool = False  # if both sides add its key, their children are merged, as for a table
    is_constant: bool = False  # a statement that defines a name outside any function
    is_placeholder: bool = False  # `pass`, which the first real statement replaces
    rank: NodeRank = NodeRank.BODY
    # Its key under each sort order that a linter or package manager may require, the likeliest first.
    sort_keys: tuple[SortKey, ...] = ()
    # The gap to a sibling of the same kind, for a parent in which neither side has an example.
    default_newline_count: int = 1
    is_loose_item: bool = False  # a list item, in a file whose items are separated by blank lines
    is_comma_separated: bool = False
    has_significant_indentation: bool = False
    parameter_position: ParameterPosition | None = None
    parse_children: Callable[[], Sequence[Node]] = field(default=tuple, repr=False)
    analyze_effects: Callable[[], StatementEffects] = field(default=StatementEffects, repr=False)

    @cached_property
    def children(self) -> Sequence[Node]:
        """Parsed on first use, since a merge descends only into the nodes that both sides changed."""
        return self.parse_children()

    @property
    def label(self) -> str:
        """The node's first line, quoted for a message."""
        first_line = self.text.strip().partition(b"\n")[0].strip().decode(errors="replace")
        return f"`{first_line[:_MAX_LABEL_CHARACTERS]}`"

    @property
    def is_unordered(self) -> bool:
        return self.role in (NodeRole.MEMBER, NodeRole.IMPORT)


def require_bounded_siblings(count: int) -> None:
    if count > MAX_SIBLING_COUNT:
        raise MergeDeclinedError(f"it has more than {MAX_SIBLING_COUNT:,} entries or lines in a row")


def create_root(text: bytes, children: Sequence[Node], final_whitespace: bytes) -> Node:
    """Return the node of a file. Empty tokens enclose `children`, so all whitespace is in some gap."""
    start = Node("start", b"", NodeRole.TOKEN, key=b"\0start", rank=NodeRank.OPENING_BRACKET)
    end = Node(
        "end", b"", NodeRole.TOKEN, Gap(False, final_whitespace), key=b"\0end", rank=NodeRank.CLOSING_BRACKET
    )
    return Node("file", text, NodeRole.ORDERED, parse_children=lambda: [start, *children, end])
