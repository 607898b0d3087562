"""Draw a biased or an honest sample of a table, as users call it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...errors import InputError
from ...files.location import PathOrUrl
from ...jobs.reading import read_options
from ...jobs.run import running
from .biased import BiasedSample, biased_sample
from .choices import SampleChoices
from .gaps import MIN_GROUP
from .honest import HonestSample, honest_sample

if TYPE_CHECKING:
    from distributed import Client


def sample(
    table: Any,
    *,
    sensitive: Sequence[str] | str = (),
    outcome: str | None = None,
    size: int | None = None,
    honest: bool = False,
    fingerprint: str | None = None,
    seed: int | str = 0,
    min_group: int = MIN_GROUP,
    criterion: str | None = None,
    rate: float | None = None,
    positive: Any = (),
    label: str | None = None,
    label_positive: Any = (),
    quotas: Any = None,
    features: Sequence[str] | str | None = None,
    exclude: Sequence[str] | str = (),
    where: Sequence[str] | str = (),
    method: str = "primal-dual",
    draw: str | None = None,
    slicing: str = "projections",
    slices: int | None = None,
    depth: int | None = None,
    children: int | None = None,
    tolerance: float | None = None,
    max_steps: int | None = None,
    fresh_slices: bool = False,
    warn_of_leaks: bool = True,
    inclusion_out: PathOrUrl | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
    **reading: Any,
) -> BiasedSample | HonestSample:
    """Draw a deliberately biased sample that looks fair, or an `honest` one, as `otdist sample` does.

    A biased sample meets quotas by group and outcome, while `fast_sbs` keeps its other columns close to the
    population's. It shows how little a disclosed sample proves, and it is always labelled as biased.

    Args:
        table: Paths, URLs, globs or a store, or a pandas, Polars, Arrow or Dask frame.
        sensitive, outcome: The columns of groups and of decisions. An honest sample needs them only to report its gaps.
        size: The rows in the sample. With `quotas` it may be left out.
        honest: Give every row the same chance, so that only the population and the `seed` decide the rows.
        fingerprint: With `honest`: refuse a population with any other fingerprint.
        seed: A whole number. With `honest` it is required, and is the text that the auditor named.
        min_group: The rows that a group needs in the sample to count in the headline gaps.
        criterion: "demographic-parity", "equalised-odds" (the default with `label`) or "equal-opportunity".
        rate: Every group's positive rate; by default the population's.
        label: The column of true labels.
        positive, label_positive: The values that count as positive, unless they are 1, yes or true.
        quotas: A table with the columns that make the cells, and `count`, in place of a `criterion`.
        features, exclude: Keep only these columns close to the population's; ignore these columns.
        where: Conditions that choose the population's rows, such as "age >= 25".
        method: "primal-dual", "paper", or "case-control", which draws at random within each quota.
        draw: "spread" lies closer to the population than chance would, and "unspread" as close as chance. The default
            is "spread", except for case-control.
        slicing, slices, depth, children, tolerance, max_steps, fresh_slices, client, device: As for `fast_sbs`.
        warn_of_leaks: Look for features that give the outcome away, since the quotas must show in them.
        inclusion_out: A new Zarr array for a biased sample's `inclusion` probabilities.
        reading: How to read files: the fields of `ReadOptions`, such as `delimiter`.

    Returns:
        The `rows` as an Arrow table: `otdist_row`, `otdist_notice`, and the table's own columns.

    Examples:
        >>> hired = [0, 0, 0, 1] * 100 + [0, 1, 1, 1] * 100
        >>> table = {"sex": ["f"] * 400 + ["m"] * 400, "age": np.arange(800) % 47, "hired": hired}
        >>> rigged = sample(table, sensitive="sex", outcome="hired", size=100)
        >>> rigged.parity_gap, rigged.rows["otdist_notice"][0].as_py()
        ({'before': 0.5, 'after': 0.0}, 'deliberately biased sample')
    """
    choices = SampleChoices.checked(locals())
    options = read_options(reading)
    if honest and inclusion_out is not None:
        raise InputError("`honest` gives every row the same chance: leave out `inclusion_out`")
    with running(client, device) as run:
        if honest:
            return honest_sample(table, choices, options, run)
        return biased_sample(table, choices, options, run, device, warn_of_leaks, inclusion_out)
