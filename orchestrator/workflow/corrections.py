"""User corrections of the classifier. Each affects similar requests, with a weight that decays."""

from collections import defaultdict
from pathlib import Path

from loomwork.orchestrator.workflow.domains import extract_words
from loomwork.orchestrator.workflow.phases import TaskTier
from loomwork.orchestrator.workflow.request import truncate_middle
from loomwork.orchestrator.workflow.state_file import JsonStateFile

_HALF_LIFE_SECONDS = 30 * 86_400
_MIN_SIMILARITY = 0.4
# A correction with identical keywords outweighs the rules for two half-lives.
_RULE_WEIGHT = 0.25
_MAX_CORRECTIONS = 300
_STOP_WORDS = extract_words(
    "a an the to of in on for and or it is this that please pls can could you we i me my our"
)


class TierCorrectionStore:
    def __init__(self, project_directory: Path) -> None:
        self._state_file = JsonStateFile.from_project(project_directory, "corrections")

    def add_correction(self, text: str, tier: TaskTier, now: float) -> None:
        words = sorted(_extract_keywords(text))
        with self._state_file.edit_state() as state:
            other_corrections = [
                correction for correction in state.get("corrections", ()) if correction["words"] != words
            ]
            state["corrections"] = [*other_corrections, {"words": words, "tier": tier, "time": now}][
                -_MAX_CORRECTIONS:
            ]

    def predict_tier(self, text: str, rule_tier: TaskTier, now: float) -> TaskTier:
        words = _extract_keywords(text)
        weights_by_tier = defaultdict(float, {rule_tier: _RULE_WEIGHT})
        for correction in self._state_file.read_state().get("corrections", ()):
            shared_count = len(words.intersection(correction["words"]))
            similarity = shared_count / max(1, len(words) + len(correction["words"]) - shared_count)
            if similarity >= _MIN_SIMILARITY:
                elapsed_half_lives = max(0, now - correction["time"]) / _HALF_LIFE_SECONDS
                weights_by_tier[TaskTier(correction["tier"])] += similarity * 0.5**elapsed_half_lives
        return max(weights_by_tier, key=weights_by_tier.__getitem__)


def _extract_keywords(text: str) -> set[str]:
    return extract_words(truncate_middle(text)) - _STOP_WORDS
