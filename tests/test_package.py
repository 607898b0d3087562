import re
import subprocess
import sys
from pathlib import Path

import otdist


def test_importing_loads_no_heavy_library():
    program = "import sys, otdist; print(*{'dask', 'numba', 'pyarrow', 'zarr', 'prefect'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_every_public_name_is_documented():
    assert all(getattr(otdist, name).__doc__ for name in otdist.__all__)


def test_the_library_names_no_flag_of_the_command():
    sources = (path.read_text(encoding="utf-8") for path in Path(otdist.__file__).parent.rglob("*.py"))
    assert {flag for source in sources for flag in re.findall(r"(?<![\w-])--[a-z]+", source)} == {"--std"}
