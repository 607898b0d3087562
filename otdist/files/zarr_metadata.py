"""The metadata of Zarr 3 groups and uncompressed arrays. otdist writes the files itself, to set who may read them."""

import json
from typing import Any

import numpy as np

METADATA = "zarr.json"


def group_metadata(attributes: dict[str, Any]) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}, indent=1).encode()


def array_metadata(
    dtype: np.dtype, fill: Any, rows: int, chunk_rows: int, attributes: dict[str, Any], width: int = 0
) -> bytes:
    data_type: Any = dtype.name
    codec = {"name": "bytes", "configuration": {"endian": "little"}}
    if dtype.kind == "O":
        data_type = "string"
        codec = {"name": "vlen-utf8", "configuration": {}}
    elif dtype.kind == "M":
        unit = np.datetime_data(dtype)[0]
        data_type = {"name": "numpy.datetime64", "configuration": {"unit": unit, "scale_factor": 1}}
    across = [width] if width else []
    document = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [rows, *across],
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [min(rows, chunk_rows), *across]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": "NaN" if dtype.kind == "f" else fill,
        "codecs": [codec],
        "attributes": attributes,
    }
    return json.dumps(document).encode()
