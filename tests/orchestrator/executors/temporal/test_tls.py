"""Temporal with mutual TLS. The dev server has no TLS, so a proxy in front of it terminates TLS."""

import asyncio
import ssl
import subprocess
from contextlib import closing, suppress

import pytest
from anyio.from_thread import start_blocking_portal
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived

from tests.support.cluster import TemporalCluster
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist

CREATE_CERTIFICATES_SCRIPT = """
    new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    $new -subj /CN=authority -keyout ca.key -out ca.pem
    for name in server client; do
        $new -subj /CN=$name -keyout $name.key -out $name.pem -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
    done
"""


@pytest.fixture
def cluster(harness, require_program):
    require_program("openssl")
    subprocess.run(
        ["sh", "-ec", CREATE_CERTIFICATES_SCRIPT],
        cwd=harness.artifact_directory,
        check=True,
        capture_output=True,
    )
    context = ssl.create_default_context(
        ssl.Purpose.CLIENT_AUTH, cafile=harness.artifact_directory / "ca.pem"
    )
    context.load_cert_chain(
        harness.artifact_directory / "server.pem", harness.artifact_directory / "server.key"
    )
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["h2"])

    async def copy_stream(source, sink, recorded_chunks):
        with suppress(OSError), closing(sink):
            while data := await source.read(2**16):
                recorded_chunks.append(data)
                sink.write(data)

    async def proxy_connection(reader, writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        cluster.connections.append(request_chunks := [])
        await asyncio.gather(
            copy_stream(reader, server_writer, request_chunks), copy_stream(server_reader, writer, [])
        )

    with (
        closing(TemporalCluster(harness, require_program("temporal"))) as cluster,
        start_blocking_portal() as portal,
    ):
        port, cluster.connections = int(cluster.address.rpartition(":")[2]), []
        server = portal.call(lambda: asyncio.start_server(proxy_connection, "127.0.0.1", 0, ssl=context))
        cluster.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield cluster
        portal.call(server.close)


def parse_first_request_headers(chunks):
    connection = H2Connection(H2Configuration(client_side=False))
    events = (event for chunk in chunks for event in connection.receive_data(chunk))
    return dict(next(event for event in events if isinstance(event, RequestReceived)).headers)


def test_supervisor_and_worker_send_client_certificate_and_api_key(harness, cluster):
    harness.create_project(build_checklist("a", verify="true"))
    flags = ["--temporal", cluster.address, "--transport", str(cluster.transport)]
    assert "Temporal" in harness.run_fan(WRITE_FILE_SCRIPT, *flags).assert_exit_code(3).messages
    files = {"CA": "ca.pem", "CERT": "client.pem", "KEY": "client.key"}
    variables = {
        f"LOOMWORK_TEMPORAL_{name}": str(harness.artifact_directory / file) for name, file in files.items()
    }
    variables["LOOMWORK_TEMPORAL_API_KEY"] = "the-api-key"
    cluster.add_worker_nodes(1, **variables)
    harness.run_fan(f'{WRITE_FILE_SCRIPT}; env > "$ARTIFACTS/env"', *flags, **variables).assert_exit_code(0)
    assert harness.ticked_tasks == ["a"] and "the-api-key" not in harness.read_artifact("env")
    authorization_headers = [
        parse_first_request_headers(chunks)[b"authorization"] for chunks in cluster.connections
    ]
    assert authorization_headers == [b"Bearer the-api-key"] * 2
