import json

import pytest

from loomwork.orchestrator.workflow.state_file import JsonStateFile
from loomwork.workers.base.errors import InvalidRequestError


@pytest.mark.parametrize(("version", "next_step"), [(2, "Upgrade"), ("1", "Restore"), (None, "Restore")])
def test_unsupported_version_is_reported_and_file_is_not_modified(tmp_path, version, next_step):
    path = tmp_path / "state.json"
    path.write_text(content := json.dumps({"version": version, "state": {}}))
    with pytest.raises(InvalidRequestError) as exception_info, JsonStateFile(path).edit_state():
        pass
    assert f"version {version!r}; expected the integer 1." in str(exception_info.value)
    assert next_step in exception_info.value.next_step
    assert path.read_text() == content
