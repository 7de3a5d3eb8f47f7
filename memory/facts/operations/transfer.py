"""Export and import of facts as JSON Lines: a header, then one fact per line."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from loomwork.memory.database.fact_queries import GLOBAL_ID_PREFIX
from loomwork.memory.facts.embedding.model import EmbeddingModel
from loomwork.memory.facts.evidence.citations import FactEvidence
from loomwork.memory.facts.models import SUPERSEDES, FactLinkKind, FactStatus, FactTransferResult
from loomwork.memory.facts.operations.reconciliation import (
    find_duplicate,
    list_coexisting_numbers,
    reconcile_fact,
    record_conflict,
)
from loomwork.memory.facts.operations.validation import InputValidator
from loomwork.memory.facts.storage.repository import (
    ACTIVE_FACTS,
    ALL_FACTS,
    PROMOTED_FACTS,
    FactRepository,
    FactRow,
    FactStore,
)
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.files import write_atomically

if TYPE_CHECKING:
    from loomwork.memory.facts.operations.export_schema import ExportedFact

_FORMAT_NAME, _FORMAT_VERSION = "loomwork-facts", 1
_BATCH_SIZE = 200  # the write lock is released between batches
_MAX_FILE_BYTES = 500_000_000


def export_facts(fact_store: FactStore, path: Path) -> FactTransferResult:
    if not path.parent.is_dir():
        raise InvalidRequestError(
            f"The directory {path.parent} does not exist.",
            next_step="Create the directory, or pass another path.",
        )
    if path.exists() and not _is_export_file(path):
        raise InvalidRequestError(
            f"{path} exists and is not an export.", next_step="Pass another path, or remove that file."
        )
    links_by_number, events_by_number = defaultdict(list), defaultdict(list)
    with fact_store.begin_read() as repository:
        rows = repository.select_rows(ALL_FACTS)[::-1]
        for source, kind, target in repository.execute("SELECT * FROM fact_links"):
            links_by_number[source].append((kind, repository.format_id(target)))
        for number, *event in repository.execute(
            "SELECT fact, time, status, event FROM fact_history ORDER BY id"
        ):
            events_by_number[number].append(event)
    records = [
        {  # the fields of `ExportedFact`
            "id": row.id,
            "text": row.text,
            "type": row.type,
            "status": row.status,
            "confidence": row.confidence,
            "session": row.session,
            "learned_at": row.learned_commit,
            "created": row.created_at,
            "tags": row.tags,
            "helpful": row.helpful_count,
            "misleading": row.misleading_count,
            "repeats": row.repeat_count,
            "evidence": row.evidence,
            "links": links_by_number[row.number],
            "history": events_by_number[row.number],
        }
        for row in rows
    ]
    header = {"format": _FORMAT_NAME, "version": _FORMAT_VERSION}
    write_atomically(path, "".join(f"{json.dumps(record)}\n" for record in (header, *records)))
    return FactTransferResult(str(path), len(rows))


def import_facts(
    fact_store: FactStore, path: Path, validator: InputValidator, model: EmbeddingModel | None
) -> FactTransferResult:
    """Validate the entire file, then import it. Repeating an interrupted import completes it."""
    records = list(_read_records(path, validator, is_global=fact_store.id_prefix == GLOBAL_ID_PREFIX))
    with fact_store.begin_read() as repository:
        latest_rows = repository.select_rows(ALL_FACTS, 1)
        existing_rows = [
            _find_existing_row(repository, draft) for _, draft in records if draft.status == FactStatus.ACTIVE
        ]
    # The file's facts were already reconciled with each other, including those that this store also has.
    peer_filter = PROMOTED_FACTS.add_condition("facts.id <= ?", latest_rows[0].number if latest_rows else 0)
    peer_filter = peer_filter.exclude_ids(row.number for row in existing_rows if row)
    rows_by_export_id: dict[str | None, FactRow] = {}
    added_count = 0
    for start in range(0, len(records), _BATCH_SIZE):
        batch = records[start : start + _BATCH_SIZE]
        vectors = [model.embed_text(draft.text) if model else None for _, draft in batch]
        with fact_store.begin_write() as repository:
            for (record, draft), vector in zip(batch, vectors, strict=True):
                if not (row := _find_existing_row(repository, draft)):
                    row = _insert_record(repository, record, draft, vector)
                    added_count += 1
                    if latest_rows and row.status == FactStatus.ACTIVE and not row.session:
                        reconcile_fact(repository, row, vector, peer_filter)
                rows_by_export_id[record.id] = row
    with fact_store.begin_write() as repository:
        for record, _ in records:
            for kind, target in record.links if record.id else ():
                if (
                    target in rows_by_export_id
                    and rows_by_export_id[target].number != rows_by_export_id[record.id].number
                ):
                    _import_link(repository, rows_by_export_id[record.id], kind, rows_by_export_id[target])
    return FactTransferResult(str(path), added_count, len(records) - added_count)


def _find_existing_row(repository: FactRepository, draft: FactRow) -> FactRow | None:
    if rows := repository.select_rows(
        ALL_FACTS.add_condition("digest = ? AND created = ?", draft.digest, draft.created_at), 1
    ):
        return rows[0]
    return find_duplicate(repository, draft, PROMOTED_FACTS) if draft.status == FactStatus.ACTIVE else None


def _import_link(repository: FactRepository, source: FactRow, kind: str, target: FactRow) -> None:
    """Import a link, unless the conflict was resolved locally by keeping both facts.

    A fact that is superseded in the file but active in this store conflicts with its replacement.
    """
    if kind in (SUPERSEDES, FactLinkKind.CONTRADICTS) and target.number in list_coexisting_numbers(
        repository, source
    ):
        return
    repository.add_link(source, kind, target)
    if kind == SUPERSEDES and repository.get_rows([target.number], ACTIVE_FACTS):
        record_conflict(repository, source, target)


def _insert_record(
    repository: FactRepository, record: ExportedFact, draft: FactRow, vector: bytes | None
) -> FactRow:
    row = repository.insert_row(draft, vector, "imported")
    if record.history:
        repository.execute("DELETE FROM fact_history WHERE fact = ?", (row.number,))
        for time, status, event in record.history:
            # Strip the id from "superseded by ID": ids differ between stores, and the link records it too.
            repository.record_event(row._replace(status=status), event.partition(" by ")[0], time)
    return row


def _is_export_file(path: Path) -> bool:
    """Return whether `path` is an export file or an empty file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return not (prefix := file.read(64)) or _FORMAT_NAME.encode() in prefix


def _read_records(
    path: Path, validator: InputValidator, *, is_global: bool
) -> Iterator[tuple[ExportedFact, FactRow]]:
    from pydantic import ValidationError

    from loomwork.memory.facts.operations.export_schema import ExportedFact

    if not path.is_file():
        raise InvalidRequestError(
            f"{path} is not a file.", next_step="Pass a file written by `memory export`."
        )
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InvalidRequestError(
            f"{path} is larger than {_MAX_FILE_BYTES:,} bytes.",
            next_step="Split the file at line boundaries, and import each part.",
        )
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise InvalidRequestError(
            f"{path} is not UTF-8 text.", next_step="Save the file as UTF-8, then try again."
        ) from None
    for line_number, line in enumerate(lines, 1):
        try:
            if line.strip() and not _is_header(fields := json.loads(line)):
                record = ExportedFact.model_validate(fields)
                yield record, _build_draft(record, validator, is_global)
        except (ValueError, RecursionError, InvalidRequestError) as error:
            first_error = error.errors()[0] if isinstance(error, ValidationError) else None
            raise InvalidRequestError(
                f"Line {line_number} of {path} is invalid, so no facts were imported.",
                evidence=f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}"
                if first_error
                else str(error),
                next_step="Each line must be a JSON object with a `text` field. Fix the line and try again.",
            ) from None


def _is_header(fields: Any) -> bool:
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT_NAME:
        return False
    if fields.get("version") != _FORMAT_VERSION:
        raise ValueError(
            f"Unsupported export version {fields.get('version')!r}; expected the number {_FORMAT_VERSION}. "
            "If a newer Loomwork wrote the file, upgrade Loomwork."
        )
    return True


def _build_draft(record: ExportedFact, validator: InputValidator, is_global: bool) -> FactRow:
    evidence = []
    for citation in (FactEvidence(*fields) for fields in record.evidence):
        if citation.path and is_global:
            raise ValueError("A global fact cannot cite a file.")
        if citation.path and (citation.path.startswith("/") or ".." in PurePosixPath(citation.path).parts):
            raise ValueError(f"{citation.path} is outside the repository.")
        evidence.append(citation._replace(target=validator.validate_text(citation.target, "evidence")))
    # Validate tags individually: a restated fact can accumulate more tags than one call accepts.
    tags = sorted({tag for raw_tag in record.tags for tag in validator.validate_tags([raw_tag])})
    draft = FactRow.create_draft(
        text=validator.validate_text(record.text),
        type=record.type,
        confidence=record.confidence,
        tags=tags,
        evidence=evidence,
        session=record.session,
        learned_commit=record.learned_at,
    )
    return draft._replace(
        status=record.status,
        created_at=record.created,
        helpful_count=record.helpful,
        misleading_count=record.misleading,
        repeat_count=record.repeats,
    )
