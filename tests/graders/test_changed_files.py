from loomwork.graders.changed_files import read_changed_files
from loomwork.workers.git.models import TreeChange, TreeEntry
from tests.support.gate import GateHarness


def test_limits_omit_the_largest_versions(tmp_path):
    repository = GateHarness(tmp_path).repository
    small, medium, large, oversized = (
        TreeEntry("100644", repository.write_blob(b"x" * size)) for size in (1, 2, 3, 9)
    )
    submodule = TreeEntry("160000", "1" * len(small.blob))
    changes = [
        TreeChange("deleted", large, None),
        TreeChange("added", None, medium),
        TreeChange("grown", small, oversized),
        TreeChange("submodule", None, submodule),
    ]
    files = read_changed_files(repository, changes, max_file_bytes=8, max_total_bytes=5)
    assert [(file.before, file.after, file.unread_entries) for file in files] == [
        (b"", None, (large,)),
        (None, b"xx", ()),
        (b"x", b"", (oversized,)),
        (None, b"", (submodule,)),
    ]
