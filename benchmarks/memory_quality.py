"""Measure how accurately memory supersedes and recalls facts.

    python -m benchmarks.memory_quality FILE... [--exclude FILE] [--misses]

Each file is one of: fact pairs (`label | old | new` lines, or JSON Lines with old, new and label); a
FactConsolidation set (JSON with facts, sh and mh); or a retrieval suite (JSON with fixtures and cases).
The embedding model is used if it is available, as in normal operation; see docs/memory.md.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from loomwork.memory.facts import FactOperations, MemoryService
from loomwork.memory.facts.embedding.model import download_model, get_model_directory, is_offline
from loomwork.memory.facts.service import open_project_memory
from loomwork.memory.project import Project


@contextmanager
def open_temporary_memory(directory: Path | None = None) -> Iterator[MemoryService]:
    os.environ["LOOMWORK_MODEL_DIR"] = str(get_model_directory() if is_offline() else download_model())
    with tempfile.TemporaryDirectory(prefix="loomwork-bench-") as temporary_directory:
        directory = directory or Path(temporary_directory)
        os.environ["LOOMWORK_HOME"] = str(directory / "home")
        subprocess.run(["git", "init", "-q", directory / "repo"], check=True)
        with open_project_memory(Project.containing(directory / "repo")) as memory:
            yield memory


def read_pairs(path: Path) -> list[dict[str, str]]:
    lines = [line for line in path.read_text().splitlines() if line and not line.startswith("#")]
    fields = ("label", "old", "new")
    return [
        json.loads(line) if line[0] == "{" else dict(zip(fields, line.split(" | "), strict=True))
        for line in lines
    ]


def get_pair_outcome(facts: FactOperations, pair: dict[str, str]) -> str:
    old, new = facts.save_fact(pair["old"]), facts.save_fact(pair["new"])
    for fact_id in {old.id, new.id}:
        facts.delete_fact(fact_id)
    return (
        "merged"
        if new.is_duplicate
        else "retired"
        if new.superseded_ids
        else "flagged"
        if new.conflicting_ids
        else "kept"
    )


def score_pairs(facts: FactOperations, pairs: list[dict[str, str]], misses: list[str]) -> str:
    outcome_counts_by_label: dict[str, Counter[str]] = {}
    for pair in pairs:
        outcome = get_pair_outcome(facts, pair)
        outcome_counts_by_label.setdefault(pair["label"], Counter())[outcome] += 1
        if outcome != {"replace": "retired", "coexist": "kept", "duplicate": "merged"}[pair["label"]]:
            misses.append(f"{pair['label']}, {outcome}: {pair['old']} | {pair['new']}")
    return "; ".join(
        f"{label} ({outcome_counts.total()}): "
        + ", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.most_common())
        for label, outcome_counts in outcome_counts_by_label.items()
    )


def score_consolidation(facts: FactOperations, data: Any, misses: list[str]) -> str:
    for text in data["facts"]:
        facts.save_fact(text)
    scores = []
    # FactConsolidation has single-hop ("sh") and multi-hop ("mh") questions.
    for name, rank_limit in (("sh", 1), ("mh", 10)):
        hit_count = 0
        for case in data[name]:
            texts = [fact.text for fact in facts.recall(case["question"], limit=10).results[:rank_limit]]
            if any(answer.lower() in text.lower() for answer in case["answers"] for text in texts):
                hit_count += 1
            else:
                misses.append("\n      ".join((f"{case['question']} {case['answers']}", *texts)))
        scores.append(100 * hit_count / len(data[name]))
    return f"single-hop top 1: {scores[0]:.1f}; multi-hop top 10: {scores[1]:.1f}"


def score_suite(facts: FactOperations, data: Any, misses: list[str]) -> str:
    fact_ids_by_name, retired_count, flagged_count = {}, 0, 0
    for item in data["fixtures"]:
        save_result = facts.save_fact(
            f"{item['title']}\n{item['content']}", type=item["category"], tags=item["tags"]
        )
        fact_ids_by_name[item["id"]] = save_result.id
        retired_count += len(save_result.superseded_ids)
        flagged_count += bool(save_result.conflicting_ids)
    recall_sum = top_hit_count = 0.0
    for case in data["cases"]:
        result_ids = [fact.id for fact in facts.recall(case["query"], limit=10).results]
        expected_ids = {fact_ids_by_name[name] for name in case["expectedItemIds"]}
        recall_sum += len(expected_ids.intersection(result_ids)) / len(expected_ids)
        top_hit_count += bool(expected_ids.intersection(result_ids[:1]))
        if not expected_ids.issubset(result_ids):
            misses.append(
                f"{case['query']}: "
                f"{[name for name in case['expectedItemIds'] if fact_ids_by_name[name] not in result_ids]}"
            )
    cases_per_percent = len(data["cases"]) / 100
    scores = (
        f"recall at 10: {recall_sum / cases_per_percent:.2f}; top 1: {top_hit_count / cases_per_percent:.1f}"
    )
    return f"{scores}; of {len(fact_ids_by_name)} facts, {retired_count} retired and {flagged_count} flagged"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--misses", action="store_true", help="list each incorrect result")
    parser.add_argument("--exclude", type=Path, help="skip the pairs that are also in this file")
    arguments = parser.parse_args()
    excluded_pairs = read_pairs(arguments.exclude) if arguments.exclude else []
    excluded_texts = {(pair["old"], pair["new"]) for pair in excluded_pairs}
    for path in arguments.files:
        misses: list[str] = []
        with open_temporary_memory() as memory:
            facts = memory.as_caller().facts
            if path.suffix != ".json":
                pairs = [
                    pair for pair in read_pairs(path) if (pair["old"], pair["new"]) not in excluded_texts
                ]
                score = score_pairs(facts, pairs, misses)
            else:
                data = json.loads(path.read_text())
                score = (score_suite if "cases" in data else score_consolidation)(facts, data, misses)
            print(
                f"{path.name}, "
                f"{'with the model' if memory.get_embedding_model() else 'keywords only'}: {score}"
            )
        for miss in misses if arguments.misses else ():
            print(f"  {miss}")


if __name__ == "__main__":
    main()
