"""The command line that checks an honest sample, for its summary, its report and its file's metadata."""

import json
import shlex
from dataclasses import replace

import otdist

from ...settings import ReadSettings
from .settings import SampleSettings


def with_verify_command(
    drawn: otdist.HonestSample, settings: SampleSettings, name: str, path: str
) -> otdist.HonestSample:
    """The file's own metadata calls it by its `name`, since it may be moved. Everything else gives its `path`."""
    label = json.loads(drawn.rows.schema.metadata[b"otdist"])
    label["verify"] = _command(settings, drawn.fingerprint, name)
    rows = drawn.rows.replace_schema_metadata({"otdist": json.dumps(label)})
    return replace(drawn, rows=rows, verify_command=_command(settings, drawn.fingerprint, path))


def _command(settings: SampleSettings, fingerprint: str, sample: str) -> str:
    given = settings.model_dump(mode="json")
    words = ["otdist", "verify", *given["tables"], "--sample", sample]
    words += ["--fingerprint", fingerprint, "--seed", given["seed"], "--size", str(settings.size)]
    for condition in settings.where:
        words += ["--where", condition]
    for name in ReadSettings.model_fields:
        if (value := given[name]) is not None:
            words += [f"--{name.replace('_', '-')}", _as_typed(value)]
    return shlex.join([*words, "--out", "verified"])


def _as_typed(value: str | int | list[str]) -> str:
    if isinstance(value, list):
        return ",".join('"' + item.replace('"', '""') + '"' for item in value)
    return str(value)
