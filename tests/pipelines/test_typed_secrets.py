"""A URL that is typed in the wrong place must not have its password repeated."""

import pytest

URL = "postgresql://me:hunter2@127.0.0.1:1/db?query=SELECT 'a' AS \"b\""


@pytest.mark.parametrize(
    "arguments",
    [
        [URL],
        ["distance", "a.csv", "b.csv", URL, "--out", "run"],
        ["distance", "a.csv", "b.csv", "--out", "run", "--seed", URL],
        ["distance", "a.csv", "b.csv", "--out", "run", f"--workers={URL}"],
    ],
)
def test_a_usage_error_shows_no_password(otdist, arguments):
    shown = otdist(*arguments, expect=2).err
    assert "postgresql://me@127.0.0.1" in shown
    assert "hunter2" not in shown
