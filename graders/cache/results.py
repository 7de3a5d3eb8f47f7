"""Answers a check from the cache, or runs it and stores its result. Runs on the machine of the lane."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cache

from anyio.to_thread import run_sync
from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError

from loomwork.graders.cache.inputs import CheckInputs
from loomwork.graders.cache.signatures import UncomparableInputError, compute_digest
from loomwork.graders.cache.store import CheckStore
from loomwork.graders.checks import Check, CheckEvaluation, CheckResult, Instrumentation
from loomwork.graders.runner import CheckRequest, FailureCallback, flag_unreported_tests, run_check
from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.pool.pool import WorktreePool

REUSED_OUTPUT = "This check ran earlier with the same tree and environment, so it did not run again.\n"
_OUTPUT_SUFFIXES = ("", ".log", ".out", ".txt", ".xml", ".json", ".jsonl", ".html", ".tap", ".lcov")
# The cache is an optimization. After one of these errors, the check runs and is not stored.
_CACHE_ERRORS = (
    OSError,
    ValueError,
    InfrastructureError,
    UncomparableInputError,
    PydanticSerializationError,
)


@dataclass(frozen=True)
class ReuseScope:
    """The supervisor's permission to reuse and store a check's result."""

    generation: str  # of the supervisor's `CheckStore`
    known_failing: tuple[str, ...] = ()
    can_reuse_failure: bool = field(default=False, repr=False)  # not part of the key

    def is_passing(self, result: CheckResult) -> bool:
        return CheckEvaluation(result, self.known_failing).is_passing


@dataclass(frozen=True)
class CachedResult:
    result: CheckResult
    # The digest of each path that the command names. None for a file that the command writes.
    named_digests: tuple[str | None, ...]
    detail_digests: frozenset[str]  # see `_compute_detail_digests`


@dataclass(frozen=True)
class _InputState:
    environment_digest: str
    named_paths: list[str]
    named_digests: list[str]


@cache
def _get_entry_adapter() -> TypeAdapter[CachedResult]:
    return TypeAdapter(CachedResult)


class CheckCache:
    def __init__(self, pool: WorktreePool, store: CheckStore) -> None:
        self._pool = pool
        self._store = store
        self._inputs = CheckInputs(pool)

    async def run_check(
        self, request: CheckRequest, scope: ReuseScope | None, on_failure: FailureCallback | None = None
    ) -> CheckResult:
        """Run `request` unless it has a stored result. Without a `scope`, the cache is not used."""
        if not scope or not (inputs := await run_sync(self._read_inputs, request.check)):
            return await run_check(self._pool, request, on_failure)
        if result := await run_sync(self._load_result, request, scope, inputs):
            return await flag_unreported_tests(self._pool, request.check, result)
        result = await run_check(self._pool, request, on_failure)
        if is_conclusive(result) and not result.instrumentation_fault:
            await run_sync(self._save_result, request, scope, inputs, result)
        return result

    def _read_inputs(self, check: Check) -> _InputState | None:
        with suppress(*_CACHE_ERRORS):
            paths = self._inputs.list_named_paths(check.command)
            return _InputState(
                self._inputs.compute_environment_digest(check, paths),
                paths,
                self._inputs.compute_named_digests(paths),
            )
        return None

    def _load_result(
        self, request: CheckRequest, scope: ReuseScope, inputs: _InputState
    ) -> CheckResult | None:
        with suppress(*_CACHE_ERRORS):
            if not (content := self._store.read_entry(_compute_key(request, scope, inputs))):
                return None
            entry = _get_entry_adapter().validate_json(
                self._pool.runner.secrets.restore_words(content.decode())
            )
            if not (scope.can_reuse_failure or scope.is_passing(entry.result)):
                return None
            digest_pairs = zip(entry.named_digests, inputs.named_digests, strict=True)
            if any(stored not in (None, current) for stored, current in digest_pairs):
                return None
            if not _compute_detail_digests(request.check) <= entry.detail_digests:
                return None
            tree = entry.result.rewritten_tree  # no ref protects it from garbage collection
            if tree and not self._pool.repository.git.is_successful("cat-file", "-e", tree):
                return None
            request.log.parent.mkdir(parents=True, exist_ok=True)
            output = entry.result.output or REUSED_OUTPUT
            request.log.write_text(output, encoding="utf-8")
            return replace(entry.result, output=output, is_reused=True)
        return None

    def _save_result(
        self, request: CheckRequest, scope: ReuseScope, inputs: _InputState, result: CheckResult
    ) -> None:
        final_inputs = self._read_inputs(request.check)
        if not final_inputs or replace(final_inputs, named_digests=inputs.named_digests) != inputs:
            return
        named_digests: list[str | None] = []
        for path, before, after in zip(
            inputs.named_paths, inputs.named_digests, final_inputs.named_digests, strict=True
        ):
            if before != after and not _can_be_output(path):
                return
            named_digests.append(before if before == after else None)
        # Output can contain secrets that the redactor does not know. The gate reads only that of a failure.
        output = "" if scope.is_passing(result) else result.output
        entry = CachedResult(
            replace(result, output=output, has_unreported_tests=False),
            tuple(named_digests),
            _compute_detail_digests(request.check),
        )
        with suppress(*_CACHE_ERRORS):
            secrets, text = (
                self._pool.runner.secrets,
                _get_entry_adapter().dump_json(entry, by_alias=True).decode(),
            )
            # A test's name can contain a credential, and redacting it would change the result.
            if secrets.restore_words(redacted_text := secrets.redact_text(text)) == text:
                self._store.write_entry(_compute_key(request, scope, inputs), redacted_text.encode())


def is_conclusive(result: CheckResult) -> bool:
    return not (result.has_setup_failed or result.exit.termination_reason)


def _can_be_output(path: str) -> bool:
    """Whether `path`, which changed during a check, can be a log or a report, and is not an input."""
    has_output_suffix = os.path.splitext(path)[1] in _OUTPUT_SUFFIXES
    return has_output_suffix and os.path.isfile(path) and not os.access(path, os.X_OK)


def normalize_check(check: Check) -> Check:
    """Return `check` without the properties that cannot change a passing result."""
    # A passing run with hooks is never compared with the plain command.
    is_compared = check.instrumentation is Instrumentation.COMPARE
    return replace(
        check,
        revision=replace(check.revision, commit=""),
        instrumentation=Instrumentation.ON if is_compared else check.instrumentation,
    )


def _compute_detail_digests(check: Check) -> frozenset[str]:
    """Return the additional information, such as coverage, that `check` requests.

    A field that the `repr` omits changes no outcome, so a result with that information answers a plain check.
    """
    return frozenset(
        compute_digest((field.name, value))
        for field in fields(check)
        if not field.repr and (value := getattr(check, field.name))
    )


def _compute_key(request: CheckRequest, scope: ReuseScope, inputs: _InputState) -> str:
    """Hash the check's `repr`, so that a field that is added to `Check` is part of the key."""
    limits = float(request.timeouts.wall_seconds), request.timeouts.idle_seconds, request.has_known_failures
    return compute_digest(
        (normalize_check(request.check), limits, scope, inputs.environment_digest, inputs.named_paths)
    )
