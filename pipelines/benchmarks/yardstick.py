"""The stated baseline, workloads and quality measure for FastSBS. Nothing here calls otdist."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class Workload(NamedTuple):
    x: np.ndarray  # standardised features, then the sensitive attribute
    groups: np.ndarray  # 2 * sensitive + outcome
    quotas: np.ndarray
    threshold: float  # the baseline's stopping threshold, as published for this data


class Records(NamedTuple):
    features: np.ndarray
    sensitive: np.ndarray
    outcome: np.ndarray

    def take(self, rows: np.ndarray) -> "Records":
        return Records(*(field[rows] for field in self))

    def points(self) -> np.ndarray:
        return np.c_[(self.features - self.features.mean(0)) / self.features.std(0), self.sensitive]


def workload(records: Records, size: int, rate: float, threshold: float) -> Workload:
    share = records.sensitive.mean()
    quotas = np.rint(size * np.outer([1 - share, share], [1 - rate, rate])).astype(int).ravel()
    groups = 2 * records.sensitive.astype(int) + records.outcome.astype(int)
    return Workload(records.points(), groups, quotas, threshold)


def read_compas(data: Path) -> Records:
    """The 5,278 usual rows: whether the defendant is white, and whether the score is low."""
    t = pd.read_csv(data / "compas-scores-two-years.csv")
    t = t[t.days_b_screening_arrest.between(-30, 30) & t.race.isin(["African-American", "Caucasian"])]
    counts = t[
        ["age", "priors_count", "juv_fel_count", "juv_misd_count", "juv_other_count", "two_year_recid"]
    ]
    features = np.c_[counts, t.sex == "Male", t.c_charge_degree == "F"].astype(float)
    return Records(features, (t.race == "Caucasian").to_numpy(), (t.score_text == "Low").to_numpy())


def _adult_table(data: Path) -> pd.DataFrame:
    read = {"header": None, "skipinitialspace": True}
    return pd.concat(
        [pd.read_csv(data / "adult.data", **read), pd.read_csv(data / "adult.test", skiprows=1, **read)]
    )


def read_adult(data: Path) -> Records:
    """All 48,842 rows: whether the person is male, and whether the income is over 50K."""
    t = _adult_table(data)
    flags = [(5, "Married-civ-spouse"), (8, "White"), (1, "Private"), (13, "United-States"),
             (6, "Exec-managerial"), (6, "Prof-specialty")]  # fmt: skip
    features = np.column_stack([t[[0, 2, 4, 10, 11, 12]], *(t[c] == v for c, v in flags)]).astype(float)
    return Records(features, (t[9] == "Male").to_numpy(), t[14].str.startswith(">").to_numpy())


def compas(data: Path, seed: int = 0) -> Workload:
    records = read_compas(data)
    pick = np.random.default_rng(seed).permutation(len(records.outcome))[:4000]
    return workload(records.take(pick), 1000, 0.6, 0.01)


def adult(data: Path, seed: int = 0, rows: int = 20_000) -> Workload:
    """Adult; past its 48,842 rows, resampled with a little noise on the numeric columns."""
    records = read_adult(data)
    rng = np.random.default_rng(seed)
    available = len(records.outcome)
    records = records.take(rng.choice(available, rows, replace=rows > available))
    if rows > available:
        numeric = records.features[:, :6]
        numeric += 0.05 * numeric.std(0) * rng.normal(size=(rows, 6))
    return workload(records, 2000, 0.2, 0.1)


def one_hot_adult(data: Path, seed: int = 0, rows: int = 20_000) -> Workload:
    """Rows of Adult with a column for every level, and the numbers standardised: about 105 columns."""
    t = _adult_table(data)
    t = t.iloc[np.random.default_rng(seed).choice(len(t), rows, replace=False)]
    numbers = t[[0, 2, 4, 10, 11, 12]].to_numpy(float)
    levels = pd.get_dummies(t[[1, 3, 5, 6, 7, 8, 13]]).to_numpy(float)
    records = Records(numbers, (t[9] == "Male").to_numpy(), t[14].str.startswith(">").to_numpy())
    narrow = workload(records, 2000, 0.2, 0.1)
    return narrow._replace(x=np.c_[narrow.x[:, :-1], levels, narrow.x[:, -1]])


def synthetic(seed: int = 0, rows: int = 20_000) -> Workload:
    """Twelve skewed, correlated features, for machines without the public data."""
    rng = np.random.default_rng(seed)
    sensitive = rng.random(rows) < 0.6
    hidden = rng.normal(size=(rows, 12)) + rng.normal(size=(rows, 1)) / 2
    outcome = hidden[:, 0] + hidden[:, 11] + sensitive + 2 * rng.normal(size=rows) > 2.5
    features = np.c_[np.exp(hidden[:, :6] / 2), hidden[:, 6:] > 0.5]
    return workload(Records(features, sensitive, outcome), 2000, 0.2, 0.1)


def case_control(w: Workload) -> np.ndarray:
    return (w.quotas / np.bincount(w.groups))[w.groups]


def paper_fastsbs(w: Workload, seed: int = 0, slices: int = 10) -> np.ndarray:
    """Algorithm 1 of Yamamoto and Hara with fixed slices and the settings of their code, in plain NumPy."""
    rng = np.random.default_rng(seed)
    total = w.quotas.sum()
    mu = case_control(w)
    lines = []
    for u in rng.normal(size=(slices, w.x.shape[1])):
        z = w.x @ (u / np.linalg.norm(u))
        order = np.argsort(z)
        lines.append((order, np.diff(z[order])))
    mean = mu.copy()
    weight = 0.0
    g = np.empty_like(mu)
    for step in range(1, 30_001):
        order, gaps = lines[rng.integers(slices)]
        surplus = np.cumsum(mu[order] - total / len(mu))[:-1]
        g[order] = np.r_[0.0, -np.cumsum(gaps * np.sign(surplus))]
        rate = 1 / (3 * total * np.sqrt(step))
        mu = mu * np.exp(-rate * w.quotas[w.groups] * g)
        mu *= (w.quotas / np.bincount(w.groups, mu))[w.groups]
        weight += rate
        move = (rate / weight) * (mu - mean)
        mean += move
        if step > 100 and np.abs(move).sum() < w.threshold:
            break
    return mean


def held_out(x: np.ndarray, mu: np.ndarray, slices: int = 64, seed: int = 2024) -> float:
    """Exact sliced W1 between the weights `mu` and the uniform weights, on directions that no solver saw."""
    surplus = np.asarray(mu, float) / np.sum(mu, dtype=float) - 1 / len(x)
    total = 0.0
    for u in np.random.default_rng(seed).normal(size=(slices, x.shape[1])):
        z = x @ (u / np.linalg.norm(u))
        order = np.argsort(z)
        total += np.abs(np.cumsum(surplus[order])[:-1]) @ np.diff(z[order])
    return total / slices


def draw(w: Workload, mu: np.ndarray, seed: int) -> np.ndarray:
    """As the authors do: rows without replacement, in proportion to `mu`."""
    return np.random.default_rng(seed).choice(len(mu), w.quotas.sum(), replace=False, p=mu / mu.sum())


def exact_w1(x: np.ndarray, rows: np.ndarray) -> float:
    import ot

    return float(ot.emd2([], [], ot.dist(x[rows], x, "euclidean"), numItermax=10**8))
