"""Creates the git directory of a slot or lane.

It borrows the user's objects through alternates and has its own refs, stash, config and hooks, so no git
command in the worktree changes the user's repository. It is reset at each checkout, without running git.
"""

import os
import shutil
from pathlib import Path

from loomwork.workers.base.files import remove_path
from loomwork.workers.git.repository import ORIGIN_FILE
from loomwork.workers.pool.directory_contents import DirectoryContents, synchronize_directory
from loomwork.workers.pool.git_settings import GitSettings
from loomwork.workers.pool.ignore_rules import NEVER_COMMITTED_PATTERNS

# `git-crypt` and `crypt` (transcrypt) contain what those filters need to decrypt files.
_COPIED_PATHS = ("shallow", "info/attributes", "info/grafts", "git-crypt", "crypt")
_SUBMODULE_DIRECTORY = "modules"  # setup may have cloned submodules into it
_PRE_PUSH_HOOK = (
    "#!/bin/sh\necho 'Loomwork collects your work from this directory. Do not push.' >&2\nexit 1\n"
)


def reset_private_git_dir(settings: GitSettings, git_dir: Path, commit: str) -> None:
    """Discard all state in `git_dir`, and detach HEAD at `commit`."""
    common_dir = settings.repository.common_dir
    exclude_file = common_dir / "info" / "exclude"
    user_excludes = os.fsdecode(exclude_file.read_bytes()) if exclude_file.is_file() else ""
    contents: DirectoryContents = {
        "HEAD": f"{commit}\n",
        "config": settings.format_config(git_dir),
        "packed-refs": settings.packed_refs,
        "objects": {"info": {"alternates": f"{common_dir / 'objects'}\n"}, "pack": {}},
        "refs": {},
        "info": {
            "exclude": "\n".join((*NEVER_COMMITTED_PATTERNS, user_excludes)),
            "sparse-checkout": settings.sparse_patterns,
        },
        "hooks": {"pre-push": _PRE_PUSH_HOOK},
        ORIGIN_FILE: str(common_dir),
    }
    synchronize_directory(git_dir, contents, preserved_names={_SUBMODULE_DIRECTORY})
    for name in _COPIED_PATHS:
        if (source := common_dir / name).exists():
            (shutil.copytree if source.is_dir() else shutil.copy)(source, git_dir / name)


def restore_private_config(settings: GitSettings, git_dir: Path) -> None:
    """Replace the config that an agent could have edited, before Loomwork runs git in `git_dir`."""
    for name in ("config", "config.worktree", "commondir"):
        remove_path(git_dir / name)
    (git_dir / "config").write_bytes(os.fsencode(settings.format_config(git_dir)))


def has_changed_sparse_patterns(settings: GitSettings, git_dir: Path) -> bool:
    """Whether `git sparse-checkout` has run in the worktree. Call it before `restore_private_config`."""
    file = git_dir / "info" / "sparse-checkout"
    patterns = os.fsdecode(file.read_bytes()) if file.is_file() else None
    return patterns != settings.sparse_patterns or (git_dir / "config.worktree").exists()
