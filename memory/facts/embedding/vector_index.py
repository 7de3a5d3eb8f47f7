"""Approximate nearest neighbor search. Import this module lazily, because numpy is slow to load."""

import sqlite3
from collections.abc import Sequence
from threading import Lock

import numpy as np
from numpy.typing import NDArray

_VECTOR_DIMENSIONS = 384
_MAX_CANDIDATES = 400


class VectorIndex:
    """Stores the sign bits of each vector (48 bytes), and selects candidates by Hamming distance."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._last_vector_id = 0
        self._vector_count = 0
        # One column per vector: row 0 is its fact number, and each other row has 64 of its sign bits.
        # A search therefore scans contiguous memory.
        self._table = np.empty((1 + _VECTOR_DIMENSIONS // 64, 0), np.uint64)

    def find_candidates(
        self, connection: sqlite3.Connection, vector: bytes, min_candidate_count: int
    ) -> list[int]:
        """Return the numbers of the facts closest to `vector`, to be scored exactly by the caller."""
        with self._lock:
            self._load_new_vectors(connection)
            fact_numbers, *sign_rows = self._table[:, : self._vector_count]
        candidate_count = max(min_candidate_count, min(_MAX_CANDIDATES, 100 + len(fact_numbers) // 100))
        if len(fact_numbers) > candidate_count:
            distances = np.zeros(len(fact_numbers), np.uint16)
            for row, query_bits in zip(sign_rows, _pack_sign_bits([vector])[0], strict=True):
                distances += np.bitwise_count(row ^ query_bits)
            fact_numbers = fact_numbers[np.argpartition(distances, candidate_count)[:candidate_count]]
        return list(fact_numbers.tolist())

    def _load_new_vectors(self, connection: sqlite3.Connection) -> None:
        cursor = connection.execute(
            "SELECT id, fact, vector FROM fact_vectors WHERE id > ? AND vector IS NOT NULL ORDER BY id",
            (self._last_vector_id,),
        )
        while rows := cursor.fetchmany(4096):
            ids, fact_numbers, vectors = zip(*rows, strict=True)
            start, end = self._vector_count, self._vector_count + len(rows)
            if end > self._table.shape[1]:
                self._table = np.pad(self._table, ((0, 0), (0, end)))
            self._table[0, start:end] = fact_numbers
            self._table[1:, start:end] = _pack_sign_bits(vectors).T
            self._last_vector_id, self._vector_count = ids[-1], end


def compute_cosine_similarities(vector: bytes, candidates: Sequence[bytes]) -> list[float]:
    matrix = _build_matrix([vector, *candidates]).astype(np.float32)
    # `einsum` instead of `@`, for which BLAS may start a thread pool.
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    return list((np.einsum("ij,j->i", matrix, matrix[0]) / (norms * norms[0]))[1:].tolist())


def _build_matrix(vectors: Sequence[bytes]) -> NDArray[np.int8]:
    return np.frombuffer(b"".join(vectors), np.int8).reshape(-1, _VECTOR_DIMENSIONS)


def _pack_sign_bits(vectors: Sequence[bytes]) -> NDArray[np.uint64]:
    return np.packbits(_build_matrix(vectors) > 0, axis=1).view(np.uint64)
