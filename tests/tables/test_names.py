import pytest

from otdist.errors import InputError
from otdist.tables.names import resolve

NAMES = ["two_year_recid", "hours-per-week", "fixed acidity", "Age", "age"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("age", "age"),
        ("Age", "Age"),
        (" Two Year Recid", "two_year_recid"),
        ("hours_per_week", "hours-per-week"),
        ("FIXED_ACIDITY", "fixed acidity"),
    ],
)
def test_exact_match_comes_first_then_case_and_spacing_are_ignored(typed, meant):
    assert resolve(typed, NAMES, "`x") == meant


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("AGE", "could mean any of 'Age', 'age'"),
        ("two_yr_recid", "`x: there is no column 'two_yr_recid'. The nearest: 'two_year_recid'"),
        ("zzz", "There are: 'two_year_recid', 'hours-per-week'"),
    ],
)
def test_errors_offer_names(typed, message):
    with pytest.raises(InputError, match=message):
        resolve(typed, NAMES, "`x")


def test_a_minus_sign_is_not_spacing():
    with pytest.raises(InputError):
        resolve("-1", ["1"], "`x")
