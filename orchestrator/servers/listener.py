"""A listening TCP socket. This module imports no server, so that one can be loaded on first connection."""

import socket
from dataclasses import dataclass
from ipaddress import ip_address

from loomwork.workers.base.errors import InvalidRequestError

LOOPBACK_ADDRESS = "127.0.0.1"
CALLER_SCOPE_KEY = "loomwork.caller"  # the ASGI scope key of the authenticated caller


@dataclass(frozen=True)
class TcpListener:
    socket: socket.socket
    host: str
    port: int

    @classmethod
    def from_address(cls, address: str = "") -> TcpListener:
        """Listen on `address`: `HOST:PORT`, `HOST` or `PORT`. The default is a free port on loopback."""
        host, _, port = (
            address.rpartition(":") if address.rpartition(":")[2].isdecimal() else (address, "", "0")
        )
        try:
            server_socket = socket.create_server((host or LOOPBACK_ADDRESS, int(port)), backlog=512)
        except (OSError, OverflowError) as error:
            raise InvalidRequestError(
                f"Cannot listen on {address or LOOPBACK_ADDRESS}: {error}.",
                next_step="Give another port, or an address such as 127.0.0.1:8400.",
            ) from None
        server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return cls(server_socket, *server_socket.getsockname())

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK_ADDRESS if ip_address(self.host).is_unspecified else self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return ip_address(self.host).is_loopback

    def close(self) -> None:
        self.socket.close()
