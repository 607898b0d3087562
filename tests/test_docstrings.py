"""Every public function is described, and its example runs with only the names that the reference promises."""

import doctest
import inspect
import re
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

NO_TORCH = pytest.mark.skip(reason="needs PyTorch, which `make install` adds")


def public(module):
    return {name: getattr(import_module(module), name) for name in import_module(module).__all__}


def functions(module):
    if module.endswith("torch") and not find_spec("torch"):
        return [pytest.param(module, None, marks=NO_TORCH)]
    return [(module, name) for name, value in public(module).items() if inspect.isroutine(value)]


FUNCTIONS = [*functions("otdist"), *functions("otdist.torch")]
ESTIMATORS = [("otdist", "SinkhornKMeans"), ("otdist", "SinkhornTransport")]


@pytest.mark.parametrize(("module", "name"), FUNCTIONS)
def test_every_argument_and_the_result_are_described(module, name):
    function = getattr(import_module(module), name)
    arguments = re.search(r"\nArgs:\n(.*?)\nReturns:\n", inspect.getdoc(function), re.DOTALL)[1]
    described = re.findall(r"\w+", " ".join(re.findall(r"^    ([\w*, ]+):", arguments, re.MULTILINE)))
    assert sorted(described) == sorted(inspect.signature(function).parameters)


@pytest.mark.parametrize(("module", "name"), FUNCTIONS + ESTIMATORS)
def test_the_example_runs(module, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = public(module) | {"np": np}
    if module.endswith("torch"):
        names["torch"] = import_module("torch")
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(names[name]), names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
