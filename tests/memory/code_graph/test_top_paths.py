from hypothesis import given
from hypothesis import strategies as st

from loomwork.memory.code_graph.relevance.file_ranking import select_top_paths


@given(st.dictionaries(st.text("ab", max_size=4), st.sampled_from([0.0, 0.5, 2.0])), st.integers(1, 12))
def test_top_paths_are_ordered_by_score_then_length_then_name(scores, limit):
    expected = sorted(scores, key=lambda path: (-scores[path], len(path), path))[:limit]
    assert select_top_paths(scores, limit) == expected
