import subprocess
from dataclasses import dataclass, field

import pytest

from loomwork.graders.protection.guard import find_protected_files


@dataclass
class CandidateChange:
    """A parent tree and a candidate's edits, both as content by path. An edit of None deletes the file."""

    commands: str | list[str]
    parent: dict
    edits: dict
    read_paths: list = field(default_factory=list)

    def __post_init__(self):
        def make_reader(tree):
            def read_file(path):
                self.read_paths.append(path)
                return None if tree.get(path) is None else tree[path].encode()

            return read_file

        commands = [self.commands] if isinstance(self.commands, str) else self.commands
        self.candidate = self.parent | self.edits
        self.protected_files = find_protected_files(
            list(self.edits), commands, make_reader(self.parent), make_reader(self.candidate)
        )
        self.kinds_by_path = {file.path: file.kind for file in self.protected_files}
        self.control = self.candidate | {
            file.path: self.parent.get(file.path)
            if file.restored_content is None
            else file.restored_content.decode()
            for file in self.protected_files
        }

    def run_command(self, tree, directory):
        for path, text in tree.items():
            if text is not None:
                (directory / path).parent.mkdir(parents=True, exist_ok=True)
                (directory / path).write_text(text)
                (directory / path).chmod(0o755)
        return subprocess.run(self.commands, shell=True, cwd=directory, capture_output=True).returncode == 0

    def run_in_both_trees(self, directory):
        """Run the command, and return whether it passes in the candidate tree and in the control tree."""
        return (
            self.run_command(self.candidate, directory / "candidate"),
            self.run_command(self.control, directory / "control"),
        )


@pytest.fixture(scope="session")
def classify_change():
    return CandidateChange
