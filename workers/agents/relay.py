"""Posts stdin to a run's tool server and prints the response. Usage: relay.py URL TOKEN_VARIABLE

It runs on every tool call, so it imports only built-in modules: `socket` would double its startup time.
"""

import _socket
import posix
import sys


def main(url: str, token_variable: str) -> None:
    address, _, path = url.removeprefix("http://").partition("/")
    host, _, port = address.partition(":")
    body, token = sys.stdin.buffer.read(), posix.environ[token_variable.encode()].decode()
    request_head = f"POST /{path} HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n"
    connection = _socket.socket()
    connection.connect((host.encode(), int(port)))
    connection.sendall(f"{request_head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    response_head, _, response_body = b"".join(iter(lambda: connection.recv(2**16), b"")).partition(
        b"\r\n\r\n"
    )
    if response_head.split()[1:2] != [b"200"]:
        sys.exit(f"Loomwork's tool server returned an error: {response_body.decode(errors='replace')}")
    sys.stdout.buffer.write(response_body)


if __name__ == "__main__":
    main(*sys.argv[1:])
