import pickle
from datetime import date, datetime

import pyarrow as pa
import pytest

from otdist.errors import InputError
from otdist.tables.readers.frames import ArrowTable
from otdist.tables.where import parse

MOMENTS = [
    datetime(2013, 1, 1, 12),
    datetime(2013, 1, 2),
    datetime(2013, 1, 2, 3),
    None,
    datetime(2014, 1, 1),
]
TABLE = ArrowTable(
    {
        "days": pa.array([-40, -30, 0, None, 31], pa.int8()),
        "x": pa.array([0.1, float("nan"), 2, None, -1], pa.float32()),
        "race": ["Asian", "a = b AND `c`", None, "Other", "Asian"],
        "hours-per-week": [10, 20, 30, 40, 50],
        "class": [True, False, None, True, False],
        "big": [2**62, 2**62 + 1, 0, 0, 0],
        "day": [date(2013, 1, 1), date(2013, 1, 2), date(2013, 6, 1), date(2014, 1, 1), None],
        "at": pa.array(MOMENTS, pa.timestamp("ns")),
        "zoned": pa.array(MOMENTS, pa.timestamp("s", "America/New_York")),
        "nothing": [None] * 5,
    }
)


def passing(*expressions):
    condition = pickle.loads(pickle.dumps(parse(expressions, TABLE)))
    return condition.mask(TABLE.read(0, condition.names)).nonzero()[0].tolist()


@pytest.mark.parametrize(
    ("expression", "rows"),
    [
        ("-30 <= days <= 30", [1, 2]),
        ("days=0", [2]),
        ("DAYS <> 0", [0, 1, 4]),
        ("NOT days == 0", [0, 1, 4]),
        ("days < 1000 AND days > -30.5", [1, 2, 4]),
        ("days not in [0, -30]", [0, 4]),
        ("days is null or x IS NULL", [1, 3]),
        ("days > 0 or `hours-per-week` = 40", [3, 4]),
        ("x is not null", [0, 2, 4]),
        ("x = 0.1", [0]),
        ("x != 2", [0, 4]),
        ("days < x", [0, 2]),
        ("race = 'asian'", [0, 4]),
        ('race != "Asian"', [1, 3]),
        ("race IN ('Other')", [3]),
        ("race = 'a = b AND `c`'", [1]),
        ("not (race in ['Asian', 'Other'])", [1]),
        ("class = true", [0, 3]),
        ("class = 0", [1, 4]),
        (f"big = {2**62 + 1}", [1]),
        ("big > 0.5", [0, 1]),
        ("2013-01-02 <= day < '2014-01-01'", [1, 2]),
        ("at > 2013-01-01 12:00", [1, 2, 4]),
        ("at = day", [1]),
        ("zoned < 2013-01-02", [0, 1, 2]),
        ("zoned < '2013-01-02T00:00Z'", [0]),
        ("nothing is null", [0, 1, 2, 3, 4]),
    ],
)
def test_conditions(expression, rows):
    assert passing(expression) == rows


def test_several_conditions_must_all_hold():
    assert passing("days < 10", "race = 'Asian'") == [0]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("dayz > 0", "no column 'dayz'.*'days'"),
        ("race = 'Asain'", "no race value 'Asain'. The nearest: 'Asian'"),
        ("race = Asian", "text goes in quotes"),
        ("race = 1", "holds text.*in quotes"),
        ("days = 'one'", "holds numbers.*without quotes"),
        ("race < 'Other'", "no order"),
        ("day > 2013", "holds dates"),
        ("day > '1/2/2013'", "holds dates"),
        ("at > '2013-01-02T00:00Z'", "no time zone"),
        ("day > days", "cannot be compared"),
        ("days = null", "is null"),
        ("nothing = 1", "is empty"),
        ("hours-per-week > 1", "backticks"),
        ("days > 0 # or x > 0", "cannot read"),
        ("days + 1 > 0", "cannot read"),
        ("abs(days) > 1", "cannot read"),
        ("days in []", "cannot read"),
        ("1 < 2", "cannot read"),
        ("", "cannot read"),
        pytest.param("(" * 999 + "days > 0" + ")" * 999, "cannot read", id="deep"),
        pytest.param("days > 0 or " * 999 + "days > 0", "at most 10,000", id="long"),
    ],
)
def test_errors(expression, message):
    with pytest.raises(InputError, match=message):
        passing(expression)
