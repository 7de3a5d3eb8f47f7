from loomwork.workers.base.text import format_count


def test_noun_is_singular_only_for_one():
    assert [format_count(count, "lane") for count in range(3)] == ["0 lanes", "1 lane", "2 lanes"]
