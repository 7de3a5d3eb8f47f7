"""A team's remote registry. Only version tags and the `runs` branch of run records are pushed to it."""

import os
from collections import defaultdict
from collections.abc import Sequence

from loomwork.memory.skills.format.contents import SkillFile
from loomwork.memory.skills.storage.records import SkillRunEvent, SkillRunLog, format_field_filter
from loomwork.memory.skills.storage.registry import (
    PENDING_REF_PREFIX,
    REMOTE_TAG_PREFIX,
    TAG_PREFIX,
    SkillRegistry,
    SkillVersion,
    SkillVersionState,
    find_latest_version,
    parse_tag,
)
from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.git.client import GitCommandError

_RUNS_REF = "refs/heads/runs"
_REMOTE_RUNS_REF = "refs/team/heads/runs"
_MAX_PUSH_ATTEMPTS = 20

LONG_TIMEOUT_SECONDS = 600
SHORT_TIMEOUT_SECONDS = 20


class SkillRemoteError(InfrastructureError):
    def __init__(self, problem: str, evidence: str = "") -> None:
        super().__init__(
            problem,
            evidence=SecretRedactor(os.environ).redact_text(evidence)[-2000:],
            next_step="Nothing is lost. Run `loomwork skill sync` once the cause is fixed.",
        )


def is_inside_run() -> bool:
    """Return whether this is a Loomwork run's agent, which must not push even if it uses a linked skill."""
    return "LOOMWORK_TASK_ID" in os.environ


def find_latest_remote_version(versions: Sequence[SkillVersion]) -> SkillVersion | None:
    return find_latest_version(
        version
        for version in versions
        if version.state in (SkillVersionState.SHARED, SkillVersionState.CONFLICTING)
    )


def read_remote_run_lines(registry: SkillRegistry, skill: str) -> list[bytes]:
    """Return the remote's run log lines for `skill`, as of the last fetch."""
    if not registry.path.exists() or not registry.repository.list_refs(_REMOTE_RUNS_REF):
        return []
    options = ("-a", "-h", "-F", "--no-color", "--no-line-number", "--no-column")
    result = registry.git.run(
        "grep",
        *options,
        "-e",
        format_field_filter("skill", skill),
        _REMOTE_RUNS_REF,
        accepted_exit_codes=(0, 1),
    )
    return result.stdout.splitlines()


class SkillRemote:
    """Synchronizes the registry with its remote. Callers must hold the library lock."""

    def __init__(
        self, registry: SkillRegistry, run_log: SkillRunLog | None, url: str, timeout_seconds: float
    ) -> None:
        """If `run_log` is None, run records are not pushed."""
        self._registry = registry
        self._run_log = run_log
        self._url = url
        self._timeout_seconds = timeout_seconds
        self.fetched_tags: list[str] = []
        self.pushed_versions: list[SkillVersion] = []
        self.archived_versions: list[SkillVersion] = []
        self.sent_record_count = 0

    @property
    def warnings(self) -> list[str]:
        return [
            f"A teammate published first. Your version is archived as {version}. Compare with "
            f"`loomwork skill diff {version.name} {version}`, merge the missing changes, "
            "and publish with --version."
            for version in self.archived_versions
        ]

    def fetch(self) -> None:
        self._registry.ensure_repository()
        # Unlike a ref name, a glob refspec does not fail if nothing matches.
        refspecs = (f"+{TAG_PREFIX}*:{REMOTE_TAG_PREFIX}*", f"+{_RUNS_REF}*:{_REMOTE_RUNS_REF}*")
        self._run_git("fetch", "--no-tags", "--prune", "--no-auto-gc", "--", self._url, *refspecs)
        self._reconcile_tags()

    def push(self) -> None:
        """Push the pending versions and unsent run records. Call `fetch` first."""
        for _ in range(_MAX_PUSH_ATTEMPTS):
            versions = self._registry.list_versions()
            commits_by_ref = {
                TAG_PREFIX + version.tag: version.commit
                for version in versions
                if version.state is SkillVersionState.PENDING
            }
            unsent_events = self._run_log.list_unsent_events() if self._run_log else []
            shared_versions = {
                (version.name, version.number)
                for version in versions
                if version.state is SkillVersionState.SHARED
            }
            events = [event for event in unsent_events if (event.skill, event.version) in shared_versions]
            if commit := self._commit_records(events):
                commits_by_ref[_RUNS_REF] = commit
            if commits_by_ref and not self._push_refs(commits_by_ref):
                continue
            if self._run_log and unsent_events:
                self._run_log.remove_unsent_events(unsent_events)
                self.sent_record_count += len(events)
                self._registry.git.with_options("-c", "gc.auto=2000", "-c", "gc.autoDetach=false").run(
                    "gc", "--auto", "--quiet", accepted_exit_codes=None
                )
            return
        raise SkillRemoteError(f"The team's registry changed during all {_MAX_PUSH_ATTEMPTS} push attempts.")

    def _push_refs(self, commits_by_ref: dict[str, str]) -> bool:
        """Push `commits_by_ref`. Return False if the push was rejected because the remote changed."""
        if is_inside_run():
            raise SkillRemoteError("Skills cannot be pushed from inside a Loomwork run.")
        refspecs = (f"{commit}:{ref}" for ref, commit in commits_by_ref.items())
        try:
            self._run_git("push", "--no-follow-tags", "--no-signed", "--", self._url, *refspecs)
        except SkillRemoteError:
            previous_refs = self._registry.repository.list_refs("refs/team")
            self.fetch()
            if self._registry.repository.list_refs("refs/team") == previous_refs:
                raise
            return False
        self._registry.update_refs(
            {ref.replace("refs/", "refs/team/", 1): commit for ref, commit in commits_by_ref.items()}
        )
        if commits_by_ref.keys() != {_RUNS_REF}:
            self._reconcile_tags()
        return True

    def _reconcile_tags(self) -> None:
        """Create local tags for new remote versions, and resolve pending ones as pushed or archived."""
        tags_by_prefix = self._registry.list_tags()
        new_tags = {
            tag: commit
            for tag, commit in tags_by_prefix[REMOTE_TAG_PREFIX].items()
            # The last condition excludes a tag with a `-HASH` suffix, which only an archived version has.
            if tag not in tags_by_prefix[TAG_PREFIX] and (parts := parse_tag(tag)) and tag == "/v".join(parts)
        }
        self._registry.update_refs({TAG_PREFIX + tag: commit for tag, commit in new_tags.items()})
        self.fetched_tags += [
            tag for tag, commit in new_tags.items() if tags_by_prefix[PENDING_REF_PREFIX].get(tag) != commit
        ]
        versions = self._registry.list_versions() if tags_by_prefix[PENDING_REF_PREFIX] else []
        for pending_version in (
            version for version in versions if version.state is SkillVersionState.PENDING
        ):
            head = find_latest_remote_version(
                [version for version in versions if version.name == pending_version.name]
            )
            if tags_by_prefix[REMOTE_TAG_PREFIX].get(pending_version.tag) == pending_version.commit:
                self._registry.update_refs({PENDING_REF_PREFIX + pending_version.tag: None})
                self.pushed_versions.append(pending_version)
            elif head and not self._registry.repository.is_ancestor(head.commit, pending_version.commit):
                self._registry.archive_version(pending_version)
                self.archived_versions.append(pending_version)

    def _commit_records(self, events: Sequence[SkillRunEvent]) -> str | None:
        """Commit `events` on the remote's `runs` tip. Return the commit, or None if no line is new.

        Only missing lines are appended to each day's file, so there are no merges or duplicates.
        """
        if not events:
            return None
        tip = self._registry.repository.list_refs(_REMOTE_RUNS_REF).get(_REMOTE_RUNS_REF)
        lines_by_path: dict[str, list[bytes]] = defaultdict(list)
        for event in events:
            lines_by_path[event.log_path].append(event.json_line)
        remote_files = self._registry.read_files([f"{tip}:{path}" for path in lines_by_path] if tip else [])
        files = {}
        for path, lines in lines_by_path.items():
            remote_lines = remote_files.get(f"{tip}:{path}", b"").splitlines()
            if not set(remote_lines).issuperset(lines):
                files[path] = SkillFile(
                    b"".join(line + b"\n" for line in dict.fromkeys(remote_lines + lines))
                )
        return self._registry.create_commit(files, "Record runs of skills\n", tip) if files else None

    def _run_git(self, command: str, *arguments: str) -> None:
        try:
            self._registry.git.run(command, "--quiet", *arguments, timeout_seconds=self._timeout_seconds)
        except GitCommandError as error:
            raise SkillRemoteError(
                f"`git {command}` to the team's registry failed.", error.evidence
            ) from None
