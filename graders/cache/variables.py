"""Selects the environment variables that can decide a check's result.

Every variable counts, except those that are known to identify only a terminal, a login or a CI job.
"""

import re
from collections.abc import Mapping
from fnmatch import translate

# Each worktree has its own value, so the caller's value never reaches a check.
WORKTREE_VARIABLES = frozenset({"PWD", "OLDPWD", "TMPDIR", "TMP", "TEMP", "PORT", "LOOMWORK_PORT"})
_SESSION_PATTERNS = (
    # Shells and version managers. The programs that PATH resolves to are compared instead of its text.
    "_ SHLVL PS[0-4] PROMPT_COMMAND HISTFILE HIST*SIZE HISTCONTROL LS_COLORS PATH MANPATH INFOPATH DIRENV_* "
    "__MISE_* STARSHIP_* ATUIN_* P9K_* _P9K_* FNM_MULTISHELL_PATH VIRTUAL_ENV_PROMPT _OLD_VIRTUAL_* "
    # Terminals, multiplexers and editors.
    "TERM TERM_PROGRAM* TERM_SESSION_ID TERMCAP COLORTERM COLORFGBG TTY GPG_TTY WINDOWID STY TMUX TMUX_* "
    "ZELLIJ* ITERM_* LC_TERMINAL* KITTY_* WEZTERM_* ALACRITTY_* GHOSTTY_* KONSOLE_* GNOME_TERMINAL_* "
    "VTE_VERSION WT_SESSION WT_PROFILE_ID VSCODE_* NVIM CLAUDE_CODE_SSE_PORT "
    # Logins and services.
    "SSH_AGENT_PID SSH_AUTH_SOCK SSH_CLIENT SSH_CONNECTION SSH_TTY XDG_SESSION_* XDG_VTNR XDG_SEAT "
    "DBUS_SESSION_BUS_ADDRESS SESSION_MANAGER SECURITYSESSIONID XPC_* __CFBundleIdentifier WSL_INTEROP "
    "INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID HOSTNAME "
    # GitHub Actions, GitLab, Buildkite, CircleCI and Jenkins.
    "GITHUB_RUN_* GITHUB_ACTION GITHUB_ACTION_* GITHUB_JOB GITHUB_SHA GITHUB_WORKFLOW_SHA GITHUB_ENV "
    "GITHUB_EVENT_PATH GITHUB_OUTPUT GITHUB_PATH GITHUB_STATE GITHUB_STEP_SUMMARY RUNNER_NAME "
    "RUNNER_TRACKING_ID ACTIONS_RUNTIME_* ACTIONS_ID_TOKEN_* ACTIONS_CACHE_URL ACTIONS_RESULTS_URL "
    "CI_JOB_* CI_PIPELINE_ID CI_PIPELINE_IID CI_PIPELINE_URL CI_PIPELINE_CREATED_AT CI_RUNNER_* "
    "CI_CONCURRENT_* CI_COMMIT_*SHA CI_COMMIT_MESSAGE CI_COMMIT_TITLE CI_COMMIT_DESCRIPTION "
    "CI_COMMIT_TIMESTAMP CI_REPOSITORY_URL CI_REGISTRY_PASSWORD CI_DEPENDENCY_PROXY_PASSWORD "
    "BUILDKITE_BUILD_* BUILDKITE_JOB_* BUILDKITE_STEP_* BUILDKITE_AGENT_* BUILDKITE_ENV_FILE "
    "CIRCLE_BUILD_* CIRCLE_PREVIOUS_BUILD_NUM CIRCLE_WORKFLOW_* CIRCLE_OIDC_* "
    "BUILD_ID BUILD_NUMBER BUILD_TAG BUILD_URL BUILD_DISPLAY_NAME EXECUTOR_NUMBER JENKINS_*COOKIE "
    # Settings, of which those that concern a check are in its key, and process tags.
    "LOOMWORK_* _LOOMWORK_RUN_*"
)
_SESSION_VARIABLE = re.compile("|".join(map(translate, _SESSION_PATTERNS.split())))
# Each CI job has another value, but tests are commonly skipped when there is none.
_JOB_TOKENS = frozenset({"GITHUB_TOKEN", "GH_TOKEN"})


def select_variables(environ: Mapping[str, str], commands: str) -> list[tuple[str, str | bool]]:
    """Return the variables for a cache key. A session variable counts too if `commands` names it."""
    named_variables = set(re.findall(r"\w{2,}", commands)) - {"PATH"}
    return sorted(
        (name, bool(value) if name in _JOB_TOKENS - named_variables else value)
        for name, value in environ.items()
        if name not in WORKTREE_VARIABLES and (name in named_variables or not _SESSION_VARIABLE.match(name))
    )
