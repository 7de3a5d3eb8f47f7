"""Records which lines of the changed Go files run, with `go test -coverprofile`."""

from __future__ import annotations

import os
import re
from pathlib import Path

from .go_arguments import has_flag, list_package_directories
from .line_map import EXECUTABLE, EXECUTED, LOADED, UNKNOWN, LineMapWriter, TracedFile

INCOMPATIBLE_FLAGS = r"cover\w*|overlay|toolexec|exec|bench|o"
COVERAGE_SUMMARY = re.compile(
    rb"\s*coverage: (?:[\d.]+% of statements|\[no statements\])(?: in [\w./~, -]*[\w.])?"
)
PROFILE_BLOCK = re.compile(r"(?m)^(.+):(\d+)\.\d+,(\d+)\.\d+ [1-9]\d* (\d+)$")
CHILD_PROGRAM = re.compile(rb'exec\.Command(?:Context\([\w.()]+,\s*|\()\s*(?:"(?:[^"]*/)?([^"/]*)")?')
# Code whose result can depend on coverage, or that starts the test binary or builds another one.
UNTRACEABLE_CODE = re.compile(
    rb'CoverMode\(|AllocsPerRun\(|/testscript"|exec\.Command\w*\([^)\n]*(?:"go"|os\.Args\[0\])'
)


class GoCoverage:
    """The coverage of one `go test`. If `options` is empty, the command runs unchanged."""

    def __init__(self, line_map: LineMapWriter, directory_option: list[str], arguments: list[str]) -> None:
        self.options: list[str] = []
        self._profile = Path(line_map.directory, f"{os.getpid()}.coverprofile")
        self._files_by_name: dict[str, TracedFile] = {}
        directory = Path(directory_option[-1].split("C=", 1)[-1] if directory_option else "").resolve()
        module = next((path for path in (directory, *directory.parents) if (path / "go.mod").is_file()), None)
        if not module or is_untraceable(module, line_map):
            line_map.record_untraced_process()
            return
        files = [file for file in line_map.files if file.path.endswith(".go")]
        if files and not has_flag([*os.environ.get("GOFLAGS", "").split(), *arguments], INCOMPATIBLE_FLAGS):
            self._select_packages(files, directory_option)
        for file in set(files) - set(self._files_by_name.values()):
            file.set_file_flag(UNKNOWN)

    def _select_packages(self, files: list[TracedFile], directory_option: list[str]) -> None:
        directories = sorted({os.path.dirname(file.path) for file in files})
        packages = []
        # For a package without tests, go needs the covdata tool, which some toolchains lack.
        tested_packages = list_package_directories(
            directory_option, directories, "or .TestGoFiles .XTestGoFiles"
        )
        for package, directory in tested_packages.items():
            packages.append(package)
            for file in files:
                if os.path.dirname(file.path) == os.path.realpath(directory):
                    self._files_by_name[f"{package}/{os.path.basename(file.path)}"] = file
        if packages:
            self.options = [f"-coverprofile={self._profile}", "-coverpkg=" + ",".join(packages)]

    def record_profile(self, *, is_complete: bool) -> None:
        """A test binary that did not complete has written no counts."""
        if not (is_complete and self._profile.is_file()):
            for traced_file in self._files_by_name.values():
                traced_file.set_file_flag(UNKNOWN)
            return
        for name, start_line, end_line, count in PROFILE_BLOCK.findall(
            self._profile.read_text(errors="replace")
        ):
            file = self._files_by_name.get(name)
            if file:
                file.set_file_flag(LOADED)
                for line in range(int(start_line), int(end_line) + 1):
                    file.set_line_flag(line, EXECUTED if int(count) else EXECUTABLE)


def is_untraceable(module_directory: Path, line_map: LineMapWriter) -> bool:
    """Whether coverage may alter the module's tests, or miss code that they run in a child process."""
    for directory, subdirectories, names in os.walk(module_directory):
        subdirectories[:] = [
            name
            for name in subdirectories
            if name not in ("vendor", "testdata", "node_modules") and name[0] not in "._"
        ]
        for file in (Path(directory, name) for name in names if name.endswith(".go")):
            content = file.read_bytes() if file.is_file() else b""
            if UNTRACEABLE_CODE.search(content):
                return True
            if b'"testing"' in content and not line_map.inert_programs.issuperset(
                map(os.fsdecode, CHILD_PROGRAM.findall(content))
            ):
                return True
    return False
