"""The schema of one line of an export file. It is separate so that only an import loads pydantic."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from loomwork.memory.facts.models import FactLinkKind, FactStatus, FactType

_Timestamp = Annotated[float, Field(ge=0, le=1e11)]
_Count = Annotated[int, Field(ge=0, le=10**9)]
_SingleLineText = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00-\x1f]*$")]
_PathOrSymbol = Annotated[str, Field(pattern=r"^[^\x00]*$")]
_EvidenceFields = tuple[  # the fields of `FactEvidence`, in order
    _SingleLineText,
    str,
    _PathOrSymbol | None,
    _PathOrSymbol | None,
    _SingleLineText | None,
    list[_PathOrSymbol],
]


class ExportedFact(BaseModel, extra="forbid"):
    text: str
    id: _SingleLineText | None = None
    type: FactType = FactType.FACT
    status: FactStatus = FactStatus.ACTIVE
    confidence: float = Field(0.8, ge=0, le=1)
    session: _SingleLineText | None = Field(None, min_length=1)
    learned_at: str | None = Field(None, pattern=r"^[0-9a-f]{7,64}$")  # a commit hash, which is passed to git
    created: _Timestamp = 0
    tags: list[str] = []
    helpful: _Count = 0
    misleading: _Count = 0
    repeats: _Count = 0
    evidence: list[_EvidenceFields] = []
    links: list[tuple[FactLinkKind | Literal["supersedes", "coexists"], _SingleLineText]] = []
    history: list[tuple[_Timestamp, FactStatus, _SingleLineText]] = []
