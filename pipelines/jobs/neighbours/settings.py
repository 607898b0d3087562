"""The settings of `otdist neighbours`."""

from typing import Annotated

from ...settings import InputSettings, JobSettings, Tables, Url, option


class NeighboursSettings(JobSettings, InputSettings):
    tables: Tables
    text: Annotated[
        tuple[str, ...],
        option(
            "COL,...", "The column that holds the documents; several are joined.", commas=True, min_length=1
        ),
    ]
    vectors: Annotated[
        Url, option("SOURCE", "A word2vec or GloVe file, or a Hugging Face model's folder or OWNER/NAME.")
    ]
    queries: Annotated[
        Url | None, option("TABLE", "The documents to find neighbours for; by default, the table's own.")
    ] = None
    k: Annotated[int, option("K", "The number of neighbours.", ge=1)] = 5
    label: Annotated[str | None, option("COL", "Classify each query by its neighbours' vote on this.")] = None
    keep_stop_words: Annotated[bool, option(None, "Keep common English words, such as 'the'.")] = False

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.tables, *filter(None, [self.queries]), self.vectors)
