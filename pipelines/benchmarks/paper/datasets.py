"""The paper's data sets, each split at random into a population and an auditor's reference."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..yardstick import Records
from .measures import rejects, transport_cost

_TRAINING_ROWS = 10_000


class People(NamedTuple):
    x: np.ndarray  # features, then the sensitive attribute
    outcome: np.ndarray

    @property
    def features(self) -> np.ndarray:
        return self.x[:, :-1]

    @property
    def sensitive(self) -> np.ndarray:
        return self.x[:, -1] == 1

    def take(self, rows: np.ndarray | slice) -> "People":
        return People(self.x[rows], self.outcome[rows])


@dataclass(frozen=True)
class DataSet:
    shuffled: Callable[[Any, np.random.Generator], People]
    """Given the table's records, its rows in random order: the population, and then the reference."""
    table: str | None
    measure: Callable[[np.ndarray, np.ndarray], float]
    population: int
    size: int
    alphas: tuple[float, ...]
    epsilon: float
    children: int
    bootstrapped: bool = False

    def split(self, records: Records | None, rng: np.random.Generator) -> tuple[People, People]:
        people = self.shuffled(records, rng)
        return people.take(slice(self.population)), people.take(slice(self.population, None))


def invent(rows: int, rng: np.random.Generator) -> People:
    x = rng.random(rows)
    sensitive = rng.random(rows) < 0.5
    return People(np.c_[x, sensitive], x + 0.2 * sensitive > 0.5)


def _synthetic(records: None, rng: np.random.Generator) -> People:
    return invent(1200, rng)


def _as_recorded(records: Records, rng: np.random.Generator) -> People:
    return People(records.points(), records.outcome).take(rng.permutation(len(records.outcome)))


def _as_decided(model: Callable[[int], Any], records: Records, rng: np.random.Generator) -> People:
    """The rows that the model was not trained on, with its decisions for outcomes."""
    people = _as_recorded(records, rng)
    trained = model(int(rng.integers(2**31))).fit(*people.take(slice(_TRAINING_ROWS)))
    others = people.x[_TRAINING_ROWS:]
    return People(others, trained.predict(others))


def _logistic_regression(seed: int) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(random_state=seed)


def _forest(seed: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(100, random_state=seed)


_HIGH_RATES = (0.4, 0.5, 0.6, 0.7, 0.8)
_LOW_RATES = (0.1, 0.2, 0.3, 0.4)


def _adult(model: Callable[[int], Any]) -> DataSet:
    decided = partial(_as_decided, model)
    return DataSet(decided, "adult", transport_cost, 20_000, 2000, _LOW_RATES, 0.1, 7, bootstrapped=True)


DATA_SETS = {
    "synthetic": DataSet(_synthetic, None, rejects, 1000, 200, _HIGH_RATES, epsilon=0.01, children=3),
    "compas": DataSet(_as_recorded, "compas", transport_cost, 4000, 1000, _HIGH_RATES, 0.01, children=5),
    "adult-logistic": _adult(_logistic_regression),
    "adult-forest": _adult(_forest),
}
