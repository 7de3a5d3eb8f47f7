"""Makes relative paths that leave the repository, such as `file:../tax`, resolve from a worktree.

Only dependencies are linked, and not every sibling of the checkout, so that a command that writes to
`../build` does not change the user's files.
"""

import glob
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import translate
from pathlib import Path

from loomwork.workers.base.files import remove_path
from loomwork.workers.base.manifests import ManifestRole, list_manifest_globs

_MANIFEST_NAME = re.compile("|".join(map(translate, list_manifest_globs(ManifestRole.PATH_DEPENDENCIES))))
_ARCHIVE_SUFFIXES = (".whl", ".tgz", ".tar.gz", ".zip", ".jar", ".gem")
_RELATIVE_PATH = re.compile(r"(?:\.\.[/\\])+[^\s\"'`,;:#<>()\[\]{}]+")


def is_manifest(path: str) -> bool:
    return bool(_MANIFEST_NAME.match(path.rpartition("/")[2]))


def find_external_paths(manifest: str, content: bytes) -> Iterator[str]:
    """Yield the paths outside the repository that `manifest` names, relative to the repository root."""
    for reference in _RELATIVE_PATH.findall(content.decode(errors="replace")):
        yield from resolve_external_path(manifest, reference.replace("\\", "/"))


def resolve_external_path(file: str, reference: str) -> list[str]:
    path = posixpath.normpath(posixpath.join(posixpath.dirname(file), reference))
    return [path] if path.startswith("../") else []


def find_links(checkout: Path, references: Iterable[str], symlink_targets: Iterable[str]) -> dict[str, Path]:
    """Map each link that a worktree needs, relative to its root, to the link's target."""
    targets_by_link = dict(link for path in symlink_targets for link in _find_link(checkout, path))
    pending, visited = list(references), set()
    while pending:
        pattern = pending.pop()
        if pattern in visited:
            continue
        visited.add(pattern)
        for path in glob.glob(pattern, root_dir=checkout):
            if not (_list_manifests(checkout, path) or is_manifest(path) or path.endswith(_ARCHIVE_SUFFIXES)):
                continue
            for link, target in _find_link(checkout, path):
                targets_by_link[link] = target
                # Cargo resolves a dependency's own path dependencies without following the link.
                for manifest in {*_list_manifests(checkout, path), *_list_manifests(checkout, link)}:
                    pending += find_external_paths(manifest, (checkout / manifest).read_bytes())
    return targets_by_link


def count_levels(targets_by_link: Iterable[str]) -> int:
    """Return how many parent directories a worktree needs to contain the links."""
    return max((link.split("/").count("..") for link in targets_by_link), default=0)


def create_links(
    targets_by_link: Mapping[str, Path], checkout: Path, worktree: Path, level_count: int
) -> None:
    """Leave exactly the given links in the `level_count` parent directories of `worktree`."""
    for child in (worktree, *worktree.parents)[:level_count]:
        for sibling in set(child.parent.iterdir()) - {child}:
            remove_path(sibling)
    for link, target in targets_by_link.items():
        link_path = Path(os.path.normpath(worktree / link))
        if not os.path.lexists(link_path):
            link_path.parent.mkdir(parents=True, exist_ok=True)
            link_path.symlink_to(worktree if target == checkout else target)


def _find_link(checkout: Path, path: str) -> list[tuple[str, Path]]:
    """Return the shortest prefix of `path` that is not an ancestor of `checkout`, with its target."""
    parts = path.split("/")
    for length in range(1, len(parts) + 1):
        target = Path(os.path.normpath(checkout.joinpath(*parts[:length])))
        if target not in checkout.parents:
            return [("/".join(parts[:length]), target)] if target.exists() else []
    return []


def _list_manifests(checkout: Path, directory: str) -> list[str]:
    names = glob.glob("*", root_dir=checkout / directory)
    return [
        f"{directory}/{name}"
        for name in names
        if is_manifest(name) and (checkout / directory / name).is_file()
    ]
