"""Measure the latency of saving and recalling a fact over MCP, in a store of COUNT facts.

python -m benchmarks.memory_speed [COUNT...]
"""

import random
import sys
import tempfile
from itertools import accumulate
from pathlib import Path

from benchmarks.common import measure_median_ms
from benchmarks.memory_quality import open_temporary_memory
from loomwork.memory.facts.embedding.model import get_model_directory
from tests.support.harness import CliHarness
from tests.support.mcp_client import connect_mcp_client

SENTENCE_TEMPLATES = (
    "The {} {} service keeps its {} in {}.",
    "{} requests to the {} API are retried by the {} {} worker.",
    "Never call {} from the {} module, since {} depends on {}.",
    "The {} {} job needs {} before {} starts.",
)


def measure_latency(fact_count: int) -> None:
    generator = random.Random(fact_count)
    words = [
        "".join(generator.choices("bdfgklmnprstv", k=3)) + generator.choice(("ia", "on", "er"))
        for _ in range(5000)
    ]
    weights = list(
        accumulate(1 / rank for rank in range(1, len(words) + 1))
    )  # Zipf distribution, as in real text

    def generate_sentence(template: str | None = None) -> str:
        return (template or generator.choice(SENTENCE_TEMPLATES)).format(
            *generator.choices(words, cum_weights=weights, k=4)
        )

    with tempfile.TemporaryDirectory() as directory:
        harness = CliHarness(Path(directory))
        with open_temporary_memory(harness.directory) as memory:
            (facts_path := harness.directory / "facts.jsonl").write_text(
                "".join(f'{{"text": "{generate_sentence()}"}}\n' for _ in range(fact_count))
            )
            stored_count = memory.as_caller().curation.import_facts(str(facts_path)).facts
        harness.environment |= {
            "LOOMWORK_HOME": str(harness.directory / "home"),
            "LOOMWORK_MODEL_DIR": str(get_model_directory()),
        }
        with connect_mcp_client(harness) as client:
            write_ms = measure_median_ms(lambda: client.call_tool("memory_save", text=generate_sentence()))
            recall_ms = measure_median_ms(
                lambda: client.call_tool(
                    "memory_recall", query=generate_sentence("Where does {} keep its {}?")
                )
            )
    print(f"{stored_count:,} facts: write {write_ms:.1f} ms, recall {recall_ms:.1f} ms")


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (10_000, 100_000)):
        measure_latency(count)
