"""Real servers, on loopback."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

BUCKET = "actspan-test"
KEY, SECRET = "test-key", "test-secret-never-logged"


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


def wait_until(ready, seconds=90):
    deadline = time.monotonic() + seconds
    while not ready():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


class S3Server:
    """SeaweedFS if it is installed, and otherwise moto."""

    def __init__(self, folder):
        self.folder = folder
        self.ports = free_ports(8)
        self.checks_keys = shutil.which("weed") is not None
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.ports[0]}",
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
            return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.ports[0])]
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
            *("weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(
                "-master.volumeSizeLimitMB=256",
                "-volume.max=64",
                "-s3",
                "-s3.port.iceberg=0",
                "-s3.config=s3.json",
            ),
            *(f"-{flag}={port}" for flag, port in zip(flags, self.ports, strict=True)),
        ]

    def _accepts_writes(self):
        import boto3
        from botocore.config import Config

        assert self.process.poll() is None, (self.folder / "log").read_text()
        client = boto3.client(
            "s3",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=Config(retries={"total_max_attempts": 1}),
        )
        try:
            if BUCKET not in [bucket["Name"] for bucket in client.list_buckets()["Buckets"]]:
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready" * 1000)
        except Exception:
            time.sleep(0.2)
            return False
        return True
