import gc
import json
import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

# Each would add seconds to every process that imports POT.
os.environ.update({f"POT_BACKEND_DISABLE_{library}": "1" for library in ("PYTORCH", "JAX", "CUPY")})
# As the command does. Importing and compiling make many objects that last, which Python would search again and again.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def public_data():
    """The folder with the COMPAS, Adult and wine files, which the project does not ship."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the public data sets are not beside this checkout, in ../shared/data")
    return SHARED / "data"


@pytest.fixture(scope="session")
def start_cluster():
    """Start a client on that many real one-thread worker processes, for use in a `with`."""
    from distributed import Client

    def start(workers):
        return Client(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            set_as_default=False,
        )

    return start


@pytest.fixture(scope="session")
def client(start_cluster):
    with start_cluster(2) as client:
        yield client


@pytest.fixture(scope="session")
def hard_cases():
    """Inputs that transport libraries have got wrong, with answers from exact arithmetic, by name."""
    if not (path := SHARED / "cases" / "hard-inputs.json").is_file():
        pytest.skip("the hard cases are not beside this checkout, in ../shared/cases")
    return {case["id"]: case for case in json.loads(path.read_bytes())}


def pytest_ignore_collect(collection_path, config):
    """`pytest -m gpu` must run where the other tests' libraries are not installed."""
    if config.option.markexpr == "gpu" and collection_path.parent == Path(__file__).parent:
        return collection_path.name != "gpu" or None
    return None
