import pyarrow as pa
import pytest

from otdist.drift.compare.scheme import MAX_SEGMENTS, Choices, choose_scheme
from otdist.drift.compare.summary import summarise
from otdist.execution.executor import Executor
from otdist.tables.schema import Field, category
from otdist.tables.selection.rows import Selection
from otdist.tables.selection.segmentation import choose_segments
from otdist.tables.surveys import FeatureChoice, Survey, profile_columns
from otdist.tables.table import Table


class FrameTable(Table):
    """A data frame as a table, because simulations cannot wait for hundreds of stores to be written."""

    chunk_rows, fingerprint = 4096, ""

    def __init__(self, frame):
        arrays, columns = {}, []
        for name, values in frame.items():
            is_number = values.dtype.kind in "if"
            arrays[name] = pa.array(values if is_number else values.astype("category"))
            field = Field(name, arrays[name].type) if is_number else category(name, values.dropna().unique())
            columns.append(field)
        self.batch, self.fields, self.rows = pa.record_batch(arrays), tuple(columns), len(frame)

    def read(self, chunk, names):
        return self.batch.slice(chunk * self.chunk_rows, self.chunk_rows).select(list(names))


def summaries_of(reference, current, adjust=lambda scheme: scheme, **choices):
    """The scheme, and the summary of each data frame."""
    executor = Executor()
    selections = [Selection.whole(FrameTable(frame)) for frame in (reference, current)]
    profile = profile_columns(selections[0], list(reference), executor)
    chosen = Choices(**{"slices": 16} | choices)
    encoding = FeatureChoice(chosen.features, chosen.exclude, for_comparing=True).encoding(profile)
    survey = Survey(selections[0], profile, encoding)
    by = choose_segments([survey], chosen.by, executor, MAX_SEGMENTS) if chosen.by else None
    scheme = adjust(choose_scheme(profile, encoding, chosen, by))
    return (
        scheme,
        summarise(selections[0], scheme, executor, profile),
        summarise(selections[1], scheme, executor),
    )


@pytest.fixture
def summaries():
    return summaries_of
