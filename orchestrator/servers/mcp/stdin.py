"""The stdio transport's input. The SDK's own reader cannot be cancelled until the client sends a line."""

import os

import anyio


class _CancellableFile(anyio.AsyncFile[str]):
    async def readline(self) -> str:
        return await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)


def detach_stdin() -> anyio.AsyncFile[str]:
    """Redirect descriptor 0 to the null device, so that no child process consumes the client's messages."""
    descriptor = os.dup(0)
    with open(os.devnull, "rb") as null_device:
        os.dup2(null_device.fileno(), 0)
    # The descriptor is never closed, since an abandoned thread may still be reading from it.
    return _CancellableFile(open(descriptor, encoding="utf-8", errors="replace", closefd=False))
