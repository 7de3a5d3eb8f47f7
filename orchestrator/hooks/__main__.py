"""The entry point that agents' hook configuration runs, with the agent's name as the argument."""

import sys

from loomwork.orchestrator.hooks.command import filter_standard_input

filter_standard_input(sys.argv[1])
