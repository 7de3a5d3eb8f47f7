"""Records the attempts that are running on worker nodes, so that a restarted supervisor resumes them."""

import json
from pathlib import Path

from loomwork.orchestrator.executors.temporal.messages import RemoteJob
from loomwork.workers.agents.base import AgentUsage
from loomwork.workers.base.files import write_atomically
from loomwork.workers.base.serialization import deserialize, serialize


class PendingJobStore:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        self._directory = directory
        records = [json.loads(path.read_bytes()) for path in sorted(directory.glob("*.json"))]
        self._counted_usage_by_job = {
            record["job"]["name"]: deserialize(AgentUsage, record.get("counted", {})) for record in records
        }
        self.task_ids_by_inherited_job = {
            deserialize(RemoteJob, record["job"]): record["task"] for record in records
        }

    @property
    def has_pending_jobs(self) -> bool:
        return any(self._directory.glob("*.json"))

    def resume_job(self, task_id: str) -> RemoteJob | None:
        if job := next(
            (job for job, job_task_id in self.task_ids_by_inherited_job.items() if job_task_id == task_id),
            None,
        ):
            del self.task_ids_by_inherited_job[job]
        return job

    def get_counted_usage(self, job: RemoteJob) -> AgentUsage:
        """Return the part of `job`'s usage that earlier runs have journaled."""
        return self._counted_usage_by_job.get(job.name, AgentUsage())

    def save_job(self, job: RemoteJob, task_id: str, counted_usage: AgentUsage) -> None:
        # "counted" is the usage that has been journaled, which the next run must not count again.
        record = {"task": task_id, "job": serialize(job), "counted": serialize(counted_usage)}
        write_atomically(self._directory / f"{job.name}.json", json.dumps(record))

    def remove_job(self, job: RemoteJob) -> None:
        (self._directory / f"{job.name}.json").unlink(missing_ok=True)
