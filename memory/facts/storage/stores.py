"""The project and global fact stores, and the embedding model that indexes them."""

from pathlib import Path
from threading import Lock

from loomwork.memory.briefing_log import BriefingLog
from loomwork.memory.database.fact_queries import GLOBAL_ID_PREFIX, PROJECT_ID_PREFIX, get_global_store_path
from loomwork.memory.database.store import SqliteStore
from loomwork.memory.facts.embedding.model import EmbeddingModel, get_available_model
from loomwork.memory.facts.storage.repository import FactStore
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.state_directory import ensure_private_directory

_BACKFILL_BATCH_SIZE = 64


class FactStores:
    def __init__(self, store: SqliteStore | None, directory: Path, *, detach_download: bool) -> None:
        """`store` is the project's database, or None if `directory` is outside a repository."""
        self._directory = directory
        self._detach_download = detach_download
        self._project_store = FactStore(PROJECT_ID_PREFIX, store) if store else None
        self.briefing_log = BriefingLog(store) if store else None
        self._global_store: FactStore | None = None
        self._global_path = get_global_store_path()
        self._global_store_lock = Lock()

    def close(self) -> None:
        """Close the global store. The project store belongs to the caller and stays open."""
        if self._global_store:
            self._global_store.store.close()

    @property
    def project_store(self) -> FactStore:
        if not self._project_store:
            raise InvalidRequestError(
                f"{self._directory} is not inside a git repository, so it has no project memory.",
                next_step="Change to your project's directory. Only global facts are available here.",
            )
        return self._project_store

    @property
    def global_store(self) -> FactStore:
        with self._global_store_lock:
            if not self._global_store:
                ensure_private_directory(self._global_path.parent.name)
                self._global_store = FactStore(GLOBAL_ID_PREFIX, SqliteStore(self._global_path))
            return self._global_store

    def list_fact_stores(self) -> list[FactStore]:
        fact_stores = [self._project_store] if self._project_store else []
        return [*fact_stores, self.global_store] if self._global_path.exists() else fact_stores

    def get_embedding_model(self) -> EmbeddingModel | None:
        return get_available_model(detach_download=self._detach_download)

    def embed_text(self, text: str) -> bytes | None:
        """Return the embedding of `text`, or None without a model.

        Call outside a transaction: this also writes a batch of missing fact embeddings.
        """
        if not (model := self.get_embedding_model()):
            return None
        for fact_store in self.list_fact_stores():
            fact_store.backfill_embeddings(model, _BACKFILL_BATCH_SIZE)
        return model.embed_text(text)
