import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def people():
    """Decisions that favour men by about 25 points."""
    rng, rows = np.random.default_rng(0), 4000
    sex = rng.choice(["female", "male"], rows, p=[0.4, 0.6])
    income = rng.normal(50, 12, rows)
    return pd.DataFrame(
        {
            "sex": sex,
            "income": income,
            "children": rng.poisson(1, rows),
            "debt": np.where(rng.random(rows) < 0.1, np.nan, rng.exponential(300, rows).round()),
            "region": rng.choice(["north", "south", "=west", "-east"], rows),
            "repaid": (income + rng.normal(0, 15, rows) > 48).astype(int),
            "approved": (income + 12 * (sex == "male") + rng.normal(0, 12, rows) > 56).astype(int),
        }
    )


@pytest.fixture(scope="session")
def rigged(people):
    """Case-control rows with the same rate for both sexes."""
    cells = people.groupby(["sex", "approved"])
    return pd.concat(rows.sample(160 if sex == "female" else 240, random_state=0) for (sex, _), rows in cells)
