"""A real Temporal dev server, a bare transport repository, and worker nodes with separate $HOME."""

import socket
import subprocess

from tests.support.harness import CliHarness, wait_until


class TemporalCluster:
    def __init__(self, harness, program):
        self.harness = harness
        self.transport = harness.directory / "transport.git"
        self.worker_nodes = []
        self._program = program
        with socket.create_server(("127.0.0.1", 0)) as free_socket:
            self._port = free_socket.getsockname()[1]
        self.address = f"127.0.0.1:{self._port}"
        self.flags = ["--temporal", self.address, "--transport", str(self.transport)]
        harness.run_git("init", "-q", "--bare", str(self.transport))
        self.start_server()

    def start_server(self):
        server_options = [
            "--ip",
            "127.0.0.1",
            "--port",
            str(self._port),
            "--db-filename",
            self.harness.directory / "temporal.db",
        ]
        self.server = subprocess.Popen(
            [self._program, "server", "start-dev", "--headless", *server_options],
            env=self.harness.environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until(self._is_listening)  # much cheaper than starting the CLI
        wait_until(
            lambda: self.run_temporal_cli("operator", "namespace", "describe", "-n", "default", check=False)
        )

    def _is_listening(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self._port)) == 0

    def kill_server(self):
        self.server.kill()
        self.server.wait()

    def run_temporal_cli(self, *arguments, check=True):
        command = [self._program, *arguments, "--address", self.address, "--output", "json"]
        return subprocess.run(
            command, env=self.harness.environment, capture_output=True, text=True, check=check
        ).stdout

    def add_worker_nodes(self, count, *flags, **variables):
        """Start `count` worker nodes. Each has its index in $HOST, and shares $ARTIFACTS with the harness."""
        for _ in range(count):
            (node_directory := self.harness.directory / f"host-{len(self.worker_nodes)}").mkdir()
            node = CliHarness(node_directory)
            node.environment |= {
                "ARTIFACTS": str(self.harness.artifact_directory),
                "HOST": str(len(self.worker_nodes)),
                "DEPLOY_TOKEN": "the-hosts-own-value",
                **variables,
            }
            self.worker_nodes.append(node)
            self.start_worker(node, *flags)
        wait_until(lambda: all("Joined" in node.worker.stderr_path.read_text() for node in self.worker_nodes))

    def start_worker(self, node, *flags):
        node.worker = node.start_cli(
            "worker", "--temporal", self.address, "--slots", "1", *flags, cwd=node.directory
        )

    def list_transport_refs(self):
        return self.harness.run_git("for-each-ref", cwd=self.transport)

    def close(self):
        for node in self.worker_nodes:
            node.close()
        self.kill_server()
