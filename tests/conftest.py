import json
import os
from pathlib import Path

import platformdirs
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

# numba numbers a kernel's cached signatures without a lock, so two processes that compile different ones at
# once can leave one's machine code under the other's name. Subprocesses inherit their worker's folder.
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    kernels = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("otdist")
    os.environ["NUMBA_CACHE_DIR"] = str(Path(kernels, f"tests-{worker}"))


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
