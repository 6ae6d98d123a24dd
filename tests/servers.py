"""Real servers, on loopback or in network namespaces that lead nowhere else."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress

import psutil

BUCKET = "actspan-test"
KEY, SECRET = "test-key", "test-secret-never-logged"


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


def wait_until(ready, seconds=90, process=None):
    deadline = time.monotonic() + seconds
    while not ready():
        assert time.monotonic() < deadline, "timed out"
        assert process is None or process.poll() is None, "the process has ended"
        time.sleep(0.02)


class S3Server:
    """SeaweedFS if it is installed, and otherwise moto."""

    def __init__(self, folder, address="127.0.0.1"):
        self.folder, self.address = folder, address
        self.ports = free_ports(8)
        self.checks_keys = shutil.which("weed") is not None
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{address}:{self.ports[0]}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def __enter__(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self._command(), stdout=log, stderr=log, cwd=self.folder)
        try:
            wait_until(self._accepts_writes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _command(self):
        if not self.checks_keys:
            return [sys.executable, "-m", "moto.server", "-H", self.address, "-p", str(self.ports[0])]
        identity = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = [
            f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
        ]
        return [
            *(
                "weed",
                "server",
                "-dir=.",
                f"-ip={self.address}",
                f"-ip.bind={self.address}",
                "-master.telemetry=false",
            ),
            *(
                "-master.volumeSizeLimitMB=256",
                "-volume.max=64",
                "-s3",
                "-s3.port.iceberg=0",
                "-s3.config=s3.json",
            ),
            *(f"-{flag}={port}" for flag, port in zip(flags, self.ports, strict=True)),
        ]

    def client(self):
        import boto3
        from botocore.config import Config

        return boto3.client(
            "s3",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=Config(retries={"total_max_attempts": 1}),
        )

    def _accepts_writes(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        client = self.client()
        try:
            if BUCKET not in [bucket["Name"] for bucket in client.list_buckets()["Buckets"]]:
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready" * 1000)
        except Exception:
            time.sleep(0.2)
            return False
        return True


@contextmanager
def started(command, **options):
    """A process that is killed at the end, with all that it has started."""
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            family = []
            with suppress(psutil.NoSuchProcess):
                family = (
                    psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
                )
            for member in [process, *family]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()


def answers(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        time.sleep(0.2)
        return False


class MlflowServer:
    """It keeps its artifacts on S3. Entered again, it comes back with what it had."""

    def __init__(self, folder, s3_server):
        self.folder, self.s3_server, self.port = folder, s3_server, free_ports(1)[0]
        self.uri = f"http://{s3_server.address}:{self.port}"

    def __enter__(self):
        command = [
            *(
                sys.executable,
                "-m",
                "mlflow",
                "server",
                "--host",
                self.s3_server.address,
                "--port",
                self.port,
            ),
            *("--workers", 1, "--backend-store-uri", f"sqlite:///{self.folder}/server.db"),
            *("--artifacts-destination", f"s3://{BUCKET}/mlflow-{self.port}"),
        ]
        environment = (
            os.environ | self.s3_server.environment | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        )
        with ExitStack() as stack, (self.folder / "mlflow.log").open("a") as log:
            stack.enter_context(started(command, env=environment, stdout=log, stderr=log, cwd=self.folder))
            wait_until(lambda: answers(f"{self.uri}/health"), 180)
            self.stop = stack.pop_all().close
        return self

    def __exit__(self, *_):
        self.stop()


class Relay:
    """Stands before an HTTP server on loopback, and delays or breaks requests."""

    FAULTS = "503", "500", "hang up", "cut short"

    def __init__(self, port, delay_seconds=0.0, failing_share=0.0):
        self.port, self.delay_seconds, self.failing_share = port, delay_seconds, failing_share
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.faults, self.random = [], random.Random(0)

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self.listener.accept()[:1], daemon=True).start()

    def _relay(self, client):
        cuts_reply = threading.Event()
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self.port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._reply, args=(server, client, cuts_reply), daemon=True).start()
            while chunk := client.recv(1 << 20):
                if chunk.startswith((b"GET /", b"PUT /", b"HEAD /", b"POST /", b"DELETE /")):
                    time.sleep(self.delay_seconds)
                    if self.random.random() < self.failing_share:
                        self.faults.append(fault := self.random.choice(self.FAULTS))
                        if fault.isdecimal():
                            client.sendall(f"HTTP/1.1 {fault} No\r\nContent-Length: 0\r\n\r\n".encode())
                        if fault != "cut short":
                            break
                        cuts_reply.set()
                server.sendall(chunk)
            server.shutdown(socket.SHUT_RDWR)

    def _reply(self, server, client, cuts_reply):
        with suppress(OSError):
            while (chunk := server.recv(1 << 20)) and not cuts_reply.is_set():
                client.sendall(chunk)
            client.sendall(chunk[: len(chunk) // 2])
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
