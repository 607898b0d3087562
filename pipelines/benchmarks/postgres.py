"""A throwaway PostgreSQL server on loopback, for the benchmarks and the tests."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_SECONDS_TO_START = 60


def server_programs() -> Path | None:
    """The folder with `initdb` and `postgres`. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


@contextmanager
def temporary_server(programs: Path) -> Iterator[str]:
    """The URL of an empty database, with its password."""
    password = secrets.token_hex(12)
    with TemporaryDirectory(prefix="otdist-postgres-") as folder:
        Path(folder, "password").write_text(password)
        options: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            options["user"] = "nobody"
            for path in folder, f"{folder}/password":
                shutil.chown(path, "nobody")
        settings = [
            "--username=otdist",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-locale",
        ]
        subprocess.run([programs / "initdb", "data", "--no-sync", *settings], check=True, **options)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        address = ["-h", "127.0.0.1", "-p", port]
        with subprocess.Popen(
            [programs / "postgres", "-D", "data", "-F", "-k", "", *address], **options
        ) as server:
            try:
                deadline = time.monotonic() + _SECONDS_TO_START
                while subprocess.run([programs / "pg_isready", *address], check=False, **options).returncode:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise ChildProcessError("PostgreSQL did not start")
                    time.sleep(0.1)
                yield f"postgresql://otdist:{password}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)
