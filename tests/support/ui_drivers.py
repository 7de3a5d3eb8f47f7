"""Drives the dashboard in a real browser, and a run in a pseudo-terminal."""

import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
import threading
from contextlib import contextmanager, suppress

import pyte
from playwright.sync_api import sync_playwright

from tests.support.harness import wait_until


def start_dashboard(harness):
    return read_dashboard_url(harness.start_cli("dashboard", "--json"))


def read_dashboard_url(server):
    wait_until(lambda: server.stdout_path.read_text().endswith("\n"))
    return json.loads(server.stdout_path.read_text())["url"]


@contextmanager
def launch_browser(chromium):
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@contextmanager
def open_page(browser, **options):
    """Yield a page with its own storage. `page.console_errors` collects exceptions and console errors."""
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.console_errors = []
        page.on("pageerror", lambda error: page.console_errors.append(str(error)))
        page.on(
            "console", lambda message: message.type == "error" and page.console_errors.append(message.text)
        )
        yield page


class PseudoTerminal:
    def __init__(self, harness, *command, columns=80, rows=24, **variables):
        self.raw_output = b""
        self.screen = pyte.Screen(columns, rows)
        self._master_descriptor, slave_descriptor = pty.openpty()
        fcntl.ioctl(slave_descriptor, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        environment = harness.environment | {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | variables
        self.process = subprocess.Popen(
            command,
            stdin=slave_descriptor,
            stdout=slave_descriptor,
            stderr=slave_descriptor,
            cwd=harness.root,
            env=environment,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave_descriptor)
        self._reader_thread = threading.Thread(target=self._read_output, daemon=True)
        self._reader_thread.start()

    @property
    def text(self):
        return "\n".join(self.screen.display)

    def send_interrupt(self):
        os.write(self._master_descriptor, b"\x03")

    def wait(self):
        exit_code = self.process.wait(120)
        self._reader_thread.join()
        return exit_code

    def _read_output(self):
        stream = pyte.ByteStream(self.screen)
        with suppress(OSError):
            while chunk := os.read(self._master_descriptor, 65536):
                self.raw_output += chunk
                stream.feed(chunk)
        os.close(self._master_descriptor)
