import os

import pytest

from tests import servers
from tests.making import make_inputs

# Nothing in the tests may reach past this machine, or read the developer's own credentials.
for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_", "FSSPEC_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    GLOO_SOCKET_IFNAME="lo",
)


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=3, help="how often the killed run is killed")


@pytest.fixture(scope="session", autouse=True)
def tracking_uri(tmp_path_factory):
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"
    return os.environ["MLFLOW_TRACKING_URI"]


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with servers.S3Server(tmp_path_factory.mktemp("s3")) as server:
        os.environ.update(server.environment)
        yield server


@pytest.fixture
def s3(s3_server, tmp_path):
    """An empty prefix on a real S3 server."""
    return f"s3://{servers.BUCKET}/{tmp_path.name}"


@pytest.fixture(scope="module")
def cpu_only():
    """For tests that start more ranks than a machine is likely to have GPUs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.delenv("DS_ACCELERATOR", raising=False)
        yield


@pytest.fixture
def inputs(tmp_path):
    return make_inputs(tmp_path / "inputs")


@pytest.fixture(scope="session")
def packed(tmp_path_factory):
    """Small packed data with two streams and subjects. Tests must not change it."""
    folder = tmp_path_factory.mktemp("packed")
    make_inputs(folder / "inputs").pack(folder / "data")
    return folder / "data"
