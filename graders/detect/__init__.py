"""Finds a project's usual test and install commands, so that an ordinary project needs no flags."""

from loomwork.graders.detect.project_directory import find_project_directory
from loomwork.graders.detect.setup import detect_setup
from loomwork.graders.detect.verify import detect_verify

__all__ = ["detect_setup", "detect_verify", "find_project_directory"]
