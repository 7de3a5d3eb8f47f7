"""`python -m loomwork.orchestrator.hosts.hook HOST EVENT`, with the host's JSON on stdin.

It runs before each edit, so it bypasses the CLI and its imports. An exception never interrupts the host's
turn: the traceback is written to hosts/last-error.txt in the state directory.
"""

import json
import os
import re
import select
import signal
import sys

from loomwork.orchestrator.hosts.hook_protocols import (
    HOOK_PROTOCOLS,
    HostHookEvent,
    HostHookPayload,
    HostHookResponse,
)

_TIMEOUT_SECONDS = 8


def build_response(host: str, event: HostHookEvent, payload: HostHookPayload) -> HostHookResponse:
    protocol = HOOK_PROTOCOLS[host]
    # Cursor also runs Claude Code's hooks, and some hosts ignore a hook's matcher.
    if payload.is_from_cursor and host != "cursor":
        return HostHookResponse()
    if event in (HostHookEvent.EDIT, HostHookEvent.EDITED) and not re.fullmatch(
        protocol.edit_tool_pattern, payload.tool_name
    ):
        return HostHookResponse()
    from loomwork.orchestrator.hosts.session.handlers import handle_event

    decision = handle_event(host, event, payload)
    return protocol.format_response(event, decision) if decision.text else HostHookResponse()


def main() -> None:
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.alarm(_TIMEOUT_SECONDS)
    try:
        # An editor may keep stdin open without writing to it.
        stdin_bytes = sys.stdin.buffer.read() if select.select([0], [], [], 2)[0] else b""
        response = build_response(
            sys.argv[1], HostHookEvent(sys.argv[2]), HostHookPayload(json.loads(stdin_bytes or b"{}"))
        )
    except Exception:
        response = HostHookResponse()
        _log_failure()
    for descriptor, text in ((1, response.stdout), (2, response.stderr)):
        os.write(descriptor, text.encode(errors="replace"))
    os._exit(response.exit_code)


def _log_failure() -> None:
    import traceback
    from contextlib import suppress

    from loomwork.workers.base.state_directory import ensure_private_directory

    with suppress(OSError):
        (ensure_private_directory("hosts") / "last-error.txt").write_text(
            traceback.format_exc(), errors="replace"
        )


if __name__ == "__main__":
    main()
