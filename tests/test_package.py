import subprocess
import sys

import otdist


def test_importing_loads_no_heavy_library():
    program = "import sys, otdist; print(*{'dask', 'numba', 'pyarrow', 'zarr', 'prefect'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_every_public_name_is_documented():
    assert all(getattr(otdist, name).__doc__ for name in otdist.__all__)
