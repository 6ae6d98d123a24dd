"""Two network namespaces, joined by a cable and to nothing else."""

import ctypes
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

INTERFACE = "cable"


@dataclass(frozen=True)
class Host:
    name: str
    address: str

    def command(self, *words):
        return ["ip", "netns", "exec", self.name, *map(str, words)]

    @contextmanager
    def entered(self):
        """For this thread, and the threads and processes that it starts."""
        libc = ctypes.CDLL(None)
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.name}") as away:
            assert libc.setns(away.fileno(), 0) == 0
            try:
                yield
            finally:
                assert libc.setns(home.fileno(), 0) == 0


@contextmanager
def two_hosts():
    hosts = [Host(f"actspan-{os.getpid()}-{number}", f"10.77.0.{number}") for number in (1, 2)]
    with ExitStack() as stack:
        for host in hosts:
            if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", host.name]).returncode:
                pytest.skip("network namespaces need iproute2, and the right to make them")
            stack.callback(subprocess.run, ["ip", "netns", "delete", host.name])
        first, second = (f"{INTERFACE} netns {host.name}" for host in hosts)
        steps = [f"link add {first} type veth peer name {second}"]
        for host in hosts:
            own = (
                f"address add {host.address}/24 dev {INTERFACE}",
                f"link set {INTERFACE} up",
                "link set lo up",
            )
            steps += [f"-n {host.name} {step}" for step in own]
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield hosts
