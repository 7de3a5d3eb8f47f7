"""Entry point of the shims, run in Loomwork's interpreter: relay.py PROGRAM ARGUMENTS..."""

import os
import signal
import sys
from importlib import import_module

if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.path.insert(0, os.path.dirname(__file__))
    program, *arguments = sys.argv[1:]
    exit_code = import_module(f"_loomwork_hooks.{program}_relay").relay_command(arguments)
    if exit_code is None:  # the arguments do not run tests
        os.execvp(program, [program, *arguments])
    sys.exit(exit_code if exit_code >= 0 else 128 - exit_code)
