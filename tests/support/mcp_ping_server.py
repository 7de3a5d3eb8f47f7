"""A stdio MCP server for a user's configuration. Its tool `ping` returns `pong-ARGUMENT`."""

import json
import sys

RESULTS_BY_METHOD = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "ping", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": f"pong-{sys.argv[-1]}"}]},
}

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = RESULTS_BY_METHOD.get(request["method"])
            response = {"result": result} if result else {"error": {"code": -32601, "message": "Not found"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
