"""A command and its job's function take the same arguments, with the same defaults."""

import inspect

import pytest

import otdist
from otdist_pipelines.jobs import load
from otdist_pipelines.settings import InputSettings, JobSettings

# Each job's function, and the flags that only choose which files the command writes.
FUNCTIONS = {
    "audit": ("audit", ["fail_on_detection"]),
    "cluster": ("cluster_table", []),
    "distance": ("compare", ["store_reference"]),
    "fingerprint": ("fingerprint", []),
    "ingest": ("ingest", []),
    "match": ("match_tables", []),
    "monitor": ("monitor", ["notify"]),
    "neighbours": ("neighbours", []),
    "recolour": ("recolour", []),
    "repair": ("repair", []),
    "sample": ("sample", []),
    "sinkhorn": ("sinkhorn_tables", []),
    "verify": ("verify", []),
}
WHERE_AND_HOW_IT_READS = {*JobSettings.model_fields, *InputSettings.model_fields}


@pytest.mark.parametrize("job", FUNCTIONS)
def test_every_flag_is_an_argument_with_the_same_default(job):
    name, about_files = FUNCTIONS[job]
    parameters = inspect.signature(getattr(otdist, name)).parameters
    for flag, field in load(job).settings.model_fields.items():
        is_positional = any(getattr(each, "positional", False) for each in field.metadata)
        if not (is_positional or flag in WHERE_AND_HOW_IT_READS or flag in about_files):
            expected = inspect.Parameter.empty if field.is_required() else field.default
            assert parameters[flag].default == expected, flag
