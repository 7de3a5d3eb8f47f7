"""Decides when setup must run again."""

import hashlib
import os
import re
import shutil
from pathlib import Path

from loomwork.workers.base.manifests import ManifestRole, list_manifest_globs
from loomwork.workers.environment.scope import find_inactive_virtualenv
from loomwork.workers.git.client import Git

# A non-editable install copies the project's code into the environment, so any change needs a reinstall.
_NON_EDITABLE_INSTALL = re.compile(
    r"\bpip3? +install\b[^&;|]*?(?<!-e)(?<!--editable) +['\"]?\.(?:/?[\s\['\"]|/?$)"
)


def compute_setup_fingerprint(
    command: str | None, tree: str, index_git: Git, checkout: Path, project_directory: str
) -> str:
    """Return a hash of `command`, the user's Python, all manifests, and each file that `command` names."""
    parts = [command or "", shutil.which("python3") or "", project_directory]
    if venv := find_inactive_virtualenv(os.environ, checkout, project_directory):
        parts += [str(venv), str((venv / "pyvenv.cfg").stat().st_mtime_ns)]
    if command and _NON_EDITABLE_INSTALL.search(command):
        parts.append(tree)
    elif command:
        named_paths = re.findall(r"(?<![\w./-])(?:\./)?(\w[\w.-]*(?:/\w[\w.-]*)*)", command)
        if "make" in named_paths:
            named_paths.append("Makefile")
        patterns = [f":(glob)**/{name}" for name in list_manifest_globs(ManifestRole.SETUP_INPUT)]
        # A bracket makes the word a glob, which matches only a file, and not the content of a directory.
        patterns += [f":(glob){word[:-1]}[{word[-1]}]" for word in named_paths if word[-1].isalnum()]
        git = index_git.with_options("--no-literal-pathspecs")
        parts.append(git.read_output("ls-files", "--stage", "--", *patterns))
        if "composer install" in command and git.is_successful(
            "grep", "--cached", "-q", '"classmap"', "--", "*composer.json"
        ):
            # Composer's generated class map must list the classes that a candidate adds.
            parts.append(git.read_output("ls-files", "--", "*.php"))
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()
