"""Builds environments in which commands use a worktree's code and leave the user's checkout unchanged."""

from loomwork.workers.environment.scope import ProjectScope
from loomwork.workers.environment.variables import build_project_environment

__all__ = ["ProjectScope", "build_project_environment"]
