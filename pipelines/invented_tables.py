"""Tables of invented rows, for the demo, the manual's examples and the benchmarks."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otdist.randomness import stream
from otdist.tables import Field, Table

FIRST_DAY = date(2025, 3, 3)
_CITIES = {"Cairo": 0.4, "Giza": 0.25, "Alexandria": 0.2, "Luxor": 0.1, "Aswan": 0.044, "Siwa": 0.006}
_DAYS = 28
_RIDES_A_DAY = 5000
_DAY_OF_GAPS = 21


class PapersModel(Table):
    """Of Yamamoto and Hara (ACML 2024): x is uniform and s a fair coin; y favours s = 1, by a gap of 0.2."""

    fields = Field("x", pa.float64()), Field("s", pa.int8()), Field("y", pa.int8())
    chunk_rows = 2**18

    def __init__(self, rows: int, seed: int) -> None:
        self.rows = rows
        self.seed = seed

    @property
    def fingerprint(self) -> str:
        return f"demo {self.rows} {self.seed}"

    def read(self, chunk: int, names: Sequence[str]) -> pa.RecordBatch:
        generator = stream(self.seed, f"demo population {chunk}")
        count = min(self.chunk_rows, self.rows - chunk * self.chunk_rows)
        x = generator.random(count)
        s = generator.integers(2, size=count, dtype=np.int8)
        return pa.record_batch({"x": x, "s": s, "y": (x + 0.2 * s > 0.5).astype(np.int8)}).select(names)


def rides(day: int, rows: int, seed: int) -> pa.Table:
    """Their weekend is Friday and Saturday, their number grows, and every day has its own weather."""
    rng = np.random.default_rng([seed, day])
    is_weekend = (FIRST_DAY + timedelta(day)).weekday() in (4, 5)
    n = int(rows * (1.25 if is_weekend else 1) * (1 + 0.002 * day) * rng.lognormal(0, 0.02))
    km = rng.gamma(2.2, 3.1 + 0.5 * is_weekend, n)
    words: dict[str, tuple[list[str], Any]] = {
        "city": (list(_CITIES), list(_CITIES.values())),
        "vehicle": (["car", "van", "scooter"], rng.dirichlet([2800, 400, 800])),
        "driver": ([f"d{k}" for k in range(2000)], None),
    }
    route = rng.standard_normal((n, 32), np.float32) + (km / 10).astype(np.float32)[:, None]
    return pa.table(
        {
            "ride_id": day * 10**8 + np.arange(n),
            "started": np.datetime64(FIRST_DAY + timedelta(day), "us") + rng.integers(864 * 10**8, size=n),
            **{
                name: np.array(levels)[rng.choice(len(levels), n, p=p)] for name, (levels, p) in words.items()
            },
            "km": km.round(2),
            "minutes": (km * rng.lognormal(1 + 0.01 * rng.standard_t(4), 0.3, n)).round(1),
            "fare": ((5 + 2 * km) * rng.lognormal(rng.normal(0, 0.01), 0.4, n)).round(2),
            "wait_seconds": rng.gamma(3, 60 * rng.lognormal(0, 0.012), n).round(),
            "stars": np.where(
                rng.random(n) < 0.3, np.nan, rng.choice(5, n, p=[0.03, 0.02, 0.1, 0.25, 0.6]) + 1
            ),
            "shared": rng.random(n) < 0.1,
            "route": pa.FixedSizeListArray.from_arrays(route.ravel(), 32),
        }
    )


def _loans(rng: np.random.Generator, rows: int = 20_000) -> pa.Table:
    """At equal means, the lender approves fewer applicants from the south and the west."""
    region = rng.integers(4, size=rows)
    income = rng.lognormal(10.6 - 0.05 * region, 0.4).round(-2)
    debt = (income * rng.beta(2, 5, rows)).round(-2)
    merit = np.log(income / 36_000) - debt / income + 0.35 - np.array([0, 0.1, 0.4, 0.6])[region]
    return pa.table(
        {
            "loan_id": np.arange(rows) + 1,
            "region": np.array(["north", "east", "south", "west"])[region],
            "age": rng.integers(21, 70, rows),
            "income": income,
            "debt": debt,
            "approved": rng.logistic(merit, 0.5) > 0,
        }
    )


def _patients(rng: np.random.Generator, rows: int, first_id: int, mean_age: float) -> pa.Table:
    age = rng.normal(mean_age, 10, rows).clip(18, 95)
    bmi = rng.lognormal(3.1 + 0.003 * age, 0.14)
    return pa.table(
        {
            "patient_id": first_id + np.arange(rows),
            "age": age.round(),
            "bmi": bmi.round(1),
            "blood_pressure": rng.normal(80 + 0.5 * age + 0.8 * bmi, 11).round(),
        }
    )


def _study(rng: np.random.Generator, rows: int = 20_000) -> pa.Table:
    """Older smokers get the treatment more often, and stay longer. The treatment itself saves two days."""
    table = _patients(rng, rows, 1, 52)
    age, smoker = table["age"].to_numpy(), rng.random(rows) < 0.25
    treat = rng.logistic(-3 + 0.08 * (age - 52) + smoker, 1) > 0
    stay = rng.normal(12 + 0.25 * (age - 52) + 3 * smoker - 2 * treat, 1.5).clip(1).round()
    more = {
        "smoker": np.where(smoker, "yes", "no"),
        "treat": treat.astype(np.int64),
        "days_in_hospital": stay,
    }
    return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **more})


def example_files(seed: int) -> Iterator[tuple[str, pa.Table]]:
    """Each table that the manual's examples read, with its path."""
    rng = stream(seed, "examples")
    yield "loans.parquet", _loans(rng)
    yield "treated.parquet", _patients(rng, 2000, 1, 58)
    yield "controls.parquet", _patients(rng, 20_000, 100_001, 50)
    study = _study(stream(seed, "study"))
    for name, treat in ("cases", 1), ("controls", 0):
        yield f"study/{name}.parquet", study.filter(pc.equal(study["treat"], treat))
    for day in range(_DAYS):
        table = rides(day, _RIDES_A_DAY, seed)
        fare = table["fare"]
        if day == _DAY_OF_GAPS:
            fare = pc.if_else(rng.random(len(fare)) < 0.2, None, fare)
        elif day == _DAYS - 1:
            # The smallest city reports piastres instead of pounds.
            fare = pc.if_else(pc.equal(table["city"], "Siwa"), pc.multiply(fare, 100), fare)
        table = table.set_column(table.column_names.index("fare"), "fare", fare)
        yield f"rides/day={FIRST_DAY + timedelta(day)}/rows.parquet", table
