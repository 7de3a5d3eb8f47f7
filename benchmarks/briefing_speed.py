"""Measure a whole warm briefing, with facts, rules, lessons and three concurrent tasks, on a repository.

The tasks are the subjects of its latest commits. Memory is filled from the subjects of older commits.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from itertools import cycle
from pathlib import Path

import anyio

from benchmarks.briefing import SampleCommit, list_sample_commits
from loomwork.memory.facts.embedding.model import get_model_directory
from loomwork.memory.lessons import Lesson, LessonKind, LessonStore
from loomwork.orchestrator.context import ProjectResources, open_project_resources
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.run.prompts.briefing import BriefingBuilder
from loomwork.orchestrator.supervisor.jobs import AttemptSpec, ConcurrentTask
from loomwork.workers.git.client import Git

_TASK_COUNT = 30
_CONCURRENT_TASK_COUNT = 3
_MAX_WARMUP_COUNT = 10  # each briefing indexes for a limited time
_WARM_SECONDS = 1


async def fill_memory(resources: ProjectResources, commits: list[SampleCommit]) -> None:
    facts = (await resources.get_memory()).as_caller().facts
    lesson_store = LessonStore(await resources.get_store())
    for kind, commit in zip(cycle(LessonKind), commits):
        facts.save_fact(commit.subject)
        lesson_store.record_lesson(
            Lesson(kind, commit.subject, title=commit.subject, paths=tuple(commit.source_paths))
        )


async def measure_briefings(directory: Path, item_count: int) -> None:
    commits = list_sample_commits(Git(directory), item_count + _TASK_COUNT)
    tasks = [Task(str(index), commit.subject) for index, commit in enumerate(commits[-_TASK_COUNT:])]
    async with open_project_resources(directory, is_for_run=True) as resources:
        await fill_memory(resources, commits[:-_TASK_COUNT])
        builder = BriefingBuilder(resources, 1500, "goal", "Fix the open bugs")
        head = resources.project.repository.resolve_head()
        for index in range(_MAX_WARMUP_COUNT):
            start_time = time.perf_counter()
            await builder.build_task_briefing(Task("warmup", f"Warm up {index}"), head.commit, None)
            if time.perf_counter() - start_time < _WARM_SECONDS:
                break
        durations, cpu_durations, sizes = [], [], []
        for index, task in enumerate(tasks):
            others = tuple(ConcurrentTask(other, None) for other in tasks[:index][-_CONCURRENT_TASK_COUNT:])
            spec = AttemptSpec(task, 1, "agent", None, head, None, None, concurrent_tasks=others)
            start_time, start_cpu_time = time.perf_counter(), time.process_time()
            sizes.append(len(await builder.build_task_briefing(task, head.commit, None, spec)))
            durations.append(time.perf_counter() - start_time)
            cpu_durations.append(time.process_time() - start_cpu_time)
        model = (await resources.get_memory()).get_embedding_model()
    git = Git(directory)
    print(
        f"{len(git.read_fields('ls-tree', '-r', '-z', 'HEAD')):,} files, "
        f"{int(git.read_output('rev-list', '--count', 'HEAD')):,} commits, {item_count} facts and lessons "
        f"each, {'with the model' if model else 'keywords only'}: median "
        f"{1000 * statistics.median(durations):.0f} ms ({1000 * statistics.median(cpu_durations):.0f} ms of "
        f"CPU in this process), {statistics.median(sizes):.0f} characters"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("--items", type=int, default=500, help="the number of facts, and of lessons")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["LOOMWORK_MODEL_DIR"] = str(get_model_directory())
        os.environ["LOOMWORK_HOME"] = f"{directory}/home"
        clone = Path(directory, "clone")
        subprocess.run(
            ["git", "clone", "-q", "--shared", "--no-checkout", options.repository, clone], check=True
        )
        anyio.run(measure_briefings, clone, options.items, backend="trio")


if __name__ == "__main__":
    main()
