"""Which marginals need not be met: the arguments `relax` and `mass`, checked."""

from math import inf
from numbers import Real
from typing import Any, NamedTuple

from ...errors import InputError

_BLUR_OF_RHO = 0.05


class Relaxation(NamedTuple):
    """Either each side's rho, where infinity holds the side exactly, or a `share` of the mass to move."""

    rows: float = inf
    columns: float = inf
    share: float = 1.0

    @classmethod
    def of(cls, relax: Any, mass: Any) -> "Relaxation | None":
        """With x as the rows. None for the balanced problem."""
        if relax is not None and mass is not None:
            raise InputError(
                "give relax or mass, not both: one prices the mass that stays, and the other fixes it"
            )
        if mass is not None:
            if not _is_number(mass) or not 0 < mass <= 1:
                raise InputError(
                    f"mass is the share to move, so it must be above 0 and at most 1, not {mass!r}"
                )
            return None if mass == 1 else cls(share=float(mass))
        if relax is None:
            return None
        pair = tuple(relax) if isinstance(relax, tuple | list) else (relax, relax)
        if len(pair) != 2 or not all(each is None or (_is_number(each) and each > 0) for each in pair):
            raise InputError(
                f"relax must be a number above 0, or a pair of them in which None holds a side exactly, not {relax!r}"
            )
        return cls(*(inf if each is None else float(each) for each in pair))

    @property
    def is_partial(self) -> bool:
        return self.share < 1

    @property
    def may_stay(self) -> tuple[bool, bool]:
        """For each side, whether a point of it may move nothing."""
        return self.is_partial or self.rows < inf, self.is_partial or self.columns < inf

    def sharpened(self, epsilon: float) -> float:
        """The default epsilon, from the balanced problem's. Its blur must not be what decides which mass stays."""
        return min(self.share * epsilon, _BLUR_OF_RHO * min(self.rows, self.columns))

    def turned(self) -> "Relaxation":
        return self._replace(rows=self.columns, columns=self.rows)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
