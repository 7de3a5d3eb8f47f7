"""Starts CLI commands as real processes, from a fork server that has preloaded the slow imports."""

import multiprocessing
import os
import sys

forkserver_context = multiprocessing.get_context("forkserver")
forkserver_context.set_forkserver_preload(
    ["pytest", "tests.support.cli_process", "tests.support.preloaded_modules"]
)


def start_cli_process(arguments, directory, environment, stdout, stderr):
    process = forkserver_context.Process(
        target=run_cli, args=(arguments, directory, environment, stdout, stderr)
    )
    process.start()
    return process


def run_cli(arguments, directory, environment, stdout, stderr):
    from loomwork.orchestrator.cli.main import loomwork

    os.setsid()
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.stdout.reconfigure(encoding="utf-8")
    loomwork(arguments, prog_name="loomwork")
