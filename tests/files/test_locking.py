import psutil
import pytest
from fsspec.implementations.local import LocalFileSystem

from otdist.errors import InputError
from otdist.files import Location, locked


def test_a_lock_is_cleared_away_where_an_open_file_cannot_be_deleted(tmp_path, monkeypatch):
    remove = LocalFileSystem.rm_file

    def as_on_windows(files, path):
        if any(each.path == path for each in psutil.Process().open_files()):
            raise PermissionError("The file is being used by another process")
        remove(files, path)

    monkeypatch.setattr(LocalFileSystem, "rm_file", as_on_windows)
    folder = Location.of(tmp_path.resolve())
    for _ in range(2):
        with locked(folder), pytest.raises(InputError, match="another run"), locked(folder):
            pass
        assert not list(tmp_path.iterdir())
