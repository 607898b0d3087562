"""A damaged or encrypted Parquet file is refused or read rightly. It never ends the process."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest

from otdist.errors import InputError, InputWarning
from otdist.tables import load_rows
from otdist.tables.opening import open_table

# In a process of its own, since a failure is an abort.
FLIP_BITS = """
import pathlib, sys, warnings
from otdist.errors import InputError
from otdist.tables.opening import open_table

warnings.simplefilter("ignore")
path = pathlib.Path(sys.argv[1])
data = path.read_bytes()
footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
for bit in range(8 * footer, 8 * len(data), 5):
    damaged = bytearray(data)
    damaged[bit // 8] ^= 1 << bit % 8
    (copy := path.with_name(f"{bit}.parquet")).write_bytes(damaged)
    try:
        table = open_table(copy)
        print(len(table.read(0, table.names)))
    except InputError:
        print("refused")
    copy.unlink()
"""


def test_a_flipped_bit_in_the_footer_loses_no_row_and_aborts_nothing(tmp_path):
    table = pa.table({"n": [1, 2, None, 4], "word": ["x", "y", None, "z"]})
    pq.write_table(table, tmp_path / "t.parquet", store_schema=False, row_group_size=3)
    done = subprocess.run(
        [sys.executable, "-c", FLIP_BITS, tmp_path / "t.parquet"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {"4", "refused"}


def test_a_wrong_count_of_nulls_empties_no_column(tmp_path):
    pq.write_table(pa.table({"n": [7, 7]}), path := tmp_path / "t.parquet")
    # In Thrift, the count follows the old form of the least value, and a 2 is written as 4.
    before, _, after = path.read_bytes().rpartition((7).to_bytes(8, "little") + b"\x16\x00")
    path.write_bytes(before + (7).to_bytes(8, "little") + b"\x16\x04" + after)
    assert pq.read_metadata(path).row_group(0).column(0).statistics.null_count == 2
    assert load_rows(open_table(path))["n"].to_pylist() == [7, 7]


def test_a_page_is_held_to_its_checksum(tmp_path):
    table = pa.table({"v": np.arange(1000.0)})
    pq.write_table(table, path := tmp_path / "t.parquet", compression="none", write_page_checksum=True)
    data = bytearray(path.read_bytes())
    data[500] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="checksum"):
        load_rows(open_table(path))


class Keys(encryption.KmsClient):
    def __init__(self, settings):
        super().__init__()

    def wrap_key(self, key, name):
        return key.hex()


@pytest.mark.parametrize("is_footer_plain", [True, False])
def test_encrypted_columns_are_named(tmp_path, is_footer_plain):
    wanted = encryption.EncryptionConfiguration(
        "a", column_keys={"b": ["pay"]}, plaintext_footer=is_footer_plain
    )
    properties = encryption.CryptoFactory(Keys).file_encryption_properties(
        encryption.KmsConnectionConfig(), wanted
    )
    pq.write_table(
        pa.table({"pay": [5.0], "age": [30]}), tmp_path / "t.parquet", encryption_properties=properties
    )
    with (
        pytest.warns(InputWarning, match="'pay'.*encrypted")
        if is_footer_plain
        else pytest.raises(InputError, match="crypt")
    ):
        assert load_rows(open_table(tmp_path)).to_pydict() == {"age": [30]}
