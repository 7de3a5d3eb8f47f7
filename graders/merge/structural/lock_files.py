"""The package managers that regenerate a conflicted lock file, and the check of what they produce."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from posixpath import basename, dirname

from loomwork.graders.merge.structural.nodes import MergeDeclinedError


@dataclass(frozen=True)
class LockFormat:
    file_name: str
    # Updates the lock file for the manifests. It must keep the locked versions, and run no install script.
    command: str
    pin_pattern: bytes  # its two groups are the name and the version of a locked package
    marker: bytes = b""  # distinguishes formats with one file name

    def parse_pins(self, content: bytes) -> dict[bytes, set[bytes]]:
        """Return the locked versions by package name."""
        versions_by_name: dict[bytes, set[bytes]] = {}
        for name, version in re.findall(self.pin_pattern, content, re.MULTILINE):
            versions_by_name.setdefault(name, set()).add(version)
        return versions_by_name


_MANIFEST_HASH = re.compile(rb'content[-_]hash"?\s*[=:] "[^"]*"')
_NPM_COMMAND = "npm install --package-lock-only --ignore-scripts --no-audit --no-fund"
_NPM_PIN = rb'^\s+"(?:[^"\n]*node_modules/)?([^"\n]+)": \{\s+(?:"name": .*\s+)?"version": "(.+)"'
_TOML_PIN = rb'^name = "(.+)"\s+version = "(.+)"'
_YARN_PIN = rb'^"?(@?[^@\s]+)@.*:\s+version:? "?([^"\s]+)'

LOCK_FORMATS = (
    LockFormat("package-lock.json", _NPM_COMMAND, _NPM_PIN),
    LockFormat("npm-shrinkwrap.json", _NPM_COMMAND, _NPM_PIN),
    LockFormat(
        "pnpm-lock.yaml",
        "pnpm install --lockfile-only --no-frozen-lockfile --ignore-scripts --ignore-pnpmfile",
        rb"^  '?/?(@?[^@\s]+)@([^\s(']+)'?:",
    ),
    LockFormat(
        "yarn.lock",
        "yarn install --mode update-lockfile",
        _YARN_PIN,
        marker=b"__metadata:",
    ),
    LockFormat("yarn.lock", "yarn install --ignore-scripts --non-interactive", _YARN_PIN),
    LockFormat("bun.lock", "bun install --lockfile-only --ignore-scripts", rb'\["(@?[^@"]+)@([^"]+)"'),
    LockFormat("uv.lock", "uv lock --no-build", _TOML_PIN),
    LockFormat("poetry.lock", "poetry lock --no-interaction", _TOML_PIN),
    LockFormat("pdm.lock", "pdm lock --update-reuse --skip :all", _TOML_PIN),
    LockFormat("Cargo.lock", "cargo update --workspace", _TOML_PIN),
    LockFormat("go.sum", "go mod tidy", rb"^(\S+) (\S+)(?<!/go.mod) h1:"),
    LockFormat("Gemfile.lock", "bundle lock", rb"^    (\S+) \((.+)\)"),
    LockFormat(
        "composer.lock",
        "composer update --lock --no-install --no-scripts --no-plugins --no-audit --no-interaction",
        rb'^ {12}"name": "(.+)",\s+"version": "(.+)"',
    ),
)


def find_lock_format(path: str, content: bytes) -> LockFormat | None:
    formats = (lock_format for lock_format in LOCK_FORMATS if lock_format.file_name == basename(path))
    return next((lock_format for lock_format in formats if lock_format.marker in content), None)


def copy_manifest_hash(source: bytes, content: bytes) -> bytes:
    """Return `content` with the manifest hash of `source`, which both sides change and the command resets."""
    source_hash = _MANIFEST_HASH.search(source)
    return _MANIFEST_HASH.sub(lambda _: source_hash[0], content) if source_hash else content


def build_lock_command(formats_by_path: Sequence[tuple[str, LockFormat]]) -> str:
    return " && ".join(
        f"(cd {shlex.quote('./' + dirname(path))} && {lock_format.command})"
        for path, lock_format in formats_by_path
    )


def require_merged_pins(
    lock_format: LockFormat, base: bytes, target: bytes, incoming: bytes, merged: bytes
) -> None:
    """Raise `MergeDeclinedError` if `merged` replaces a version that the two sides agree on or one chose."""
    base_pins, target_pins, incoming_pins, merged_pins = (
        lock_format.parse_pins(content) for content in (base, target, incoming, merged)
    )
    for name, merged_versions in merged_pins.items():
        base_versions, target_versions, incoming_versions = (
            pins.get(name, set()) for pins in (base_pins, target_pins, incoming_pins)
        )
        side_versions = target_versions | incoming_versions
        expected_versions = (target_versions & incoming_versions) | (side_versions - base_versions)
        if expected_versions and (unexpected_versions := merged_versions - expected_versions):
            name_text, actual_text, expected_text = (
                value.decode(errors="replace")
                for value in (name, min(unexpected_versions), min(expected_versions))
            )
            raise MergeDeclinedError(
                f"regenerating it would lock {name_text} {actual_text} instead of {expected_text}"
            )
