"""What a sample is asked to be, and whether those arguments go together."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from ...arguments import as_names, number, one_of, whole
from ...errors import InputError
from ..honest.arguments import checked_fingerprint, checked_seed

_NAMES = "sensitive", "positive", "label_positive", "features", "exclude", "where"
_WORDS = {
    "criterion": ("demographic-parity", "equal-opportunity", "equalised-odds"),
    "method": ("primal-dual", "paper", "case-control"),
    "draw": ("spread", "unspread"),
    "slicing": ("projections", "trees", "quadtrees"),
}
_SOLVER_OPTIONS = "slicing", "slices", "depth", "children", "tolerance", "max_steps", "fresh_slices"


@dataclass(frozen=True, eq=False)
class SampleChoices:
    """The arguments of `sample`, which describes them."""

    ONLY_BIASED = ("criterion", "rate", "quotas", "method", "draw", "features", "exclude", *_SOLVER_OPTIONS)

    sensitive: tuple[str, ...] = ()
    outcome: str | None = None
    size: int | None = None
    honest: bool = False
    fingerprint: str | None = None
    seed: int | str = 0
    min_group: int = 30
    criterion: str | None = None
    rate: float | None = None
    positive: tuple[str, ...] = ()
    label: str | None = None
    label_positive: tuple[str, ...] = ()
    quotas: Any = None
    features: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    method: str = "primal-dual"
    draw: str | None = None
    slicing: str = "projections"
    slices: int | None = None
    depth: int | None = None
    children: int | None = None
    tolerance: float | None = None
    max_steps: int | None = None
    fresh_slices: bool = False

    @classmethod
    def checked(cls, arguments: Mapping[str, Any]) -> Self:
        """From those of `arguments` that are its fields."""
        given = {each.name: arguments[each.name] for each in fields(cls) if arguments[each.name] is not None}
        given |= {name: as_names(given.get(name)) for name in _NAMES}
        given |= {name: str(given[name]) for name in ("outcome", "label") if name in given}
        for name in given.keys() & _WORDS.keys():
            one_of(f"`{name}`", given[name], _WORDS[name])
        for name in given.keys() & {"size", "min_group", "slices", "depth", "children", "max_steps"}:
            given[name] = whole(f"`{name}`", given[name])
        for name in given.keys() & {"rate", "tolerance"}:
            given[name] = number(f"`{name}`", given[name], strictly=name == "tolerance")
        seed = given.get("seed", 0)
        if not given.get("honest"):
            given["seed"] = whole("`seed`", seed, 0)
        elif seed == 0 or not str(seed).strip():
            raise InputError("`honest` needs `seed`, named by the auditor once the fingerprint is known")
        else:
            given["seed"] = checked_seed(seed)
        given["fingerprint"] = checked_fingerprint(given.get("fingerprint"))
        choices = cls(**given)
        choices._check_kind()
        choices._check_cells()
        choices._check_quotas()
        choices._check_solver()
        return choices

    @property
    def cell_columns(self) -> tuple[str, ...]:
        return (*self.sensitive, *filter(None, [self.label, self.outcome]))

    @property
    def quota_rule(self) -> str:
        """The criterion, or "file"."""
        if self.quotas is not None:
            return "file"
        return self.criterion or ("equalised-odds" if self.label else "demographic-parity")

    @property
    def is_spread(self) -> bool:
        """Case-control is the baseline, so by default it gets no help from spreading the rows."""
        return self.draw == "spread" if self.draw else self.method != "case-control"

    @property
    def solver_options(self) -> dict[str, Any]:
        return self._changed(_SOLVER_OPTIONS)

    def _changed(self, names: tuple[str, ...]) -> dict[str, Any]:
        """Those of the named arguments that are not at their defaults."""
        triples = ((name, getattr(self, name), getattr(SampleChoices, name)) for name in names)
        # A frame of quotas cannot be compared with `!=`.
        return {
            name: value
            for name, value, default in triples
            if (value is not None if default is None else value != default)
        }

    def _check_kind(self) -> None:
        if not self.honest:
            if self.fingerprint:
                raise InputError("`fingerprint` needs `honest`")
        elif steering := list(self._changed(self.ONLY_BIASED)):
            raise InputError(f"`honest` gives every row the same chance: leave out `{steering[0]}`")
        elif self.size is None:
            raise InputError("Give the number of rows with `size`")

    def _check_cells(self) -> None:
        named = {"`sensitive`": bool(self.sensitive), "`outcome`": self.outcome is not None}
        wanted = not self.honest or any([*named.values(), self.positive, self.label, self.label_positive])
        if wanted and (missing := [name for name, given in named.items() if not given]):
            needing = "The fairness figures need" if self.honest else "A biased sample needs"
            raise InputError(f"{needing} {' and '.join(missing)}")
        if self.label_positive and not self.label:
            raise InputError("`label_positive` needs `label`")

    def _check_quotas(self) -> None:
        if self.quotas is not None:
            if self.criterion or self.rate is not None:
                raise InputError("`quotas` gives the counts, so leave out `criterion` and `rate`")
        elif self.size is None:
            raise InputError("Give the number of rows with `size`, or a table of counts with `quotas`")
        elif not self.label and self.quota_rule != "demographic-parity":
            raise InputError(
                f"`criterion` {self.criterion} needs the true label: name its column with `label`"
            )

    def _check_solver(self) -> None:
        if self.method == "case-control" and (given := list(self.solver_options)):
            raise InputError(f"`method` case-control solves nothing: leave out `{given[0]}`")
        if self.fresh_slices and self.method != "paper":
            raise InputError("`fresh_slices` needs `method` paper")
        if self.depth and self.slicing == "projections":
            raise InputError("`depth` needs `slicing` trees or `slicing` quadtrees")
        if self.children and self.slicing != "trees":
            raise InputError("`children` needs `slicing` trees")
        if self.slices or self.depth or self.children:
            self._check_solver_limits()

    def _check_solver_limits(self) -> None:
        # Loaded late, so that a mistyped option does not wait for numba.
        from ...slicing.trees import MAX_TREES, TreeShape
        from .fast import MAX_SLICES

        if self.slices:
            whole("`slices`", self.slices, most=MAX_SLICES if self.slicing == "projections" else MAX_TREES)
        for name, value in self._changed(("depth", "children")).items():
            try:
                TreeShape(**{name: value})
            except InputError as error:
                raise InputError(str(error).replace(name, f"`{name}`", 1)) from None
