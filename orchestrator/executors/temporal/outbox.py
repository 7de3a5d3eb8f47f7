"""Pushes a worker node's snapshots. Files with secrets are withheld, and unsent snapshots keep their refs."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from loomwork.graders.gate.screening import find_added_credentials
from loomwork.orchestrator.executors.temporal.transport import GitTransport
from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.git.models import Snapshot
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.ref_suffixes import is_auxiliary_ref

_UNSENT_REF_PREFIX, _WITHHELD_REF_PREFIX = "refs/loomwork-unsent", "refs/loomwork-kept"
_RETRY_DELAYS_SECONDS = (1, 2, 4, 8)


class DeliveryError(InfrastructureError):
    """A result could not be pushed. The job is not retried, since that would pay for the same work again."""


@dataclass(frozen=True)
class SnapshotOutbox:
    transport: GitTransport
    redactor: SecretRedactor
    report_progress: Callable[[str], None]

    def get_unsent_ref(self, name: str) -> str:
        return f"{_UNSENT_REF_PREFIX}/{self.transport.run_id}/{name}"

    def strip_secret_files(self, name: str, snapshot: Snapshot) -> tuple[Snapshot, tuple[str, ...]]:
        """Return `snapshot` without its changes to files that gained a secret, and the paths of those files.

        The complete snapshot stays under a local ref.
        """
        repository, work, parent = self.transport.repository, snapshot.work, snapshot.parent
        if not (secret_paths := find_added_credentials(repository, self.redactor, parent.tree, work.tree)):
            return snapshot, ()
        original_entries = {
            change.path: change.before
            for change in repository.list_changes(parent.tree, work.tree)
            if change.path in secret_paths
        }
        stripped_revision = repository.create_commit(
            repository.update_tree(work.tree, original_entries), [parent.commit], "Snapshot"
        )
        repository.update_refs(
            f"update {_WITHHELD_REF_PREFIX}/{name} {work.commit}",
            f"update {self.get_unsent_ref(name)} {stripped_revision.commit}",
        )
        self.report_progress(
            f"A secret was found in {', '.join(secret_paths)}. The complete snapshot is kept in "
            f"{repository.root} as {_WITHHELD_REF_PREFIX}/{name}"
        )
        return Snapshot(stripped_revision, parent), tuple(secret_paths)

    def deliver_results(self, name: str, results: Mapping[str, str]) -> bool:
        """Push `results` and the snapshot `name`, if any. Return False if the run has ended.

        The snapshot gets a ref of its own, so that it is recoverable if Temporal has timed out the execution.
        """
        repository = self.transport.repository
        location = f"{repository.root} as {self.get_unsent_ref(name)}"
        snapshot = repository.resolve_snapshot(self.get_unsent_ref(name))
        snapshot_refs = (
            {f"work/{name}": self.strip_secret_files(name, snapshot)[0].work.commit} if snapshot else {}
        )
        for delay_seconds in (*_RETRY_DELAYS_SECONDS, None):
            try:
                if is_open := self.transport.is_open():
                    self.transport.push_refs({**results, **snapshot_refs})
                break
            except InfrastructureError as error:
                if not delay_seconds:
                    raise DeliveryError(
                        "The result cannot be pushed to the transport."
                        + (f" The work is in {location}." if snapshot_refs else ""),
                        evidence=error.evidence,
                        next_step="Give this worker node push access, then restart the node to resend.",
                    ) from None
                time.sleep(delay_seconds)
        if snapshot_refs and is_open:
            repository.update_refs(f"delete {self.get_unsent_ref(name)}")
        elif snapshot_refs:
            self.report_progress(f"The run has ended, so the snapshot is kept in {location}")
        return is_open


def list_unsent_snapshots(repository: Repository) -> list[tuple[str, str]]:
    """Return `(run_id, name)` for each unsent snapshot. Auxiliary and submodule refs are never sent."""
    split_names = (
        ref.removeprefix(f"{_UNSENT_REF_PREFIX}/").partition("/")
        for ref in repository.list_refs(_UNSENT_REF_PREFIX)
    )
    return [(run_id, name) for run_id, _, name in split_names if not is_auxiliary_ref(name)]
