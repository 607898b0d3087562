"""Each call of POT's in the manual gives what the call beside it does."""

import re
from pathlib import Path

import numpy as np
import ot
import pytest
import scipy.sparse

import otdist

ROOT = Path(__file__).parents[1]
POT_PAGE = (ROOT / "docs" / "guides" / "pot.md").read_text()
POT_ROWS = re.findall(r"^\| `(.*?)` \| `(.*?)` \|", POT_PAGE, re.MULTILINE)


def test_every_row_of_the_pot_page_is_found():
    assert len(POT_ROWS) == POT_PAGE.count("\n| `") > 0


@pytest.mark.parametrize(("theirs", "ours"), POT_ROWS)
def test_a_call_of_pots_is_the_one_beside_it(theirs, ours):
    names = {"np": np, "ot": ot, "otdist": otdist, "scipy": scipy}
    exec(re.search(r"```python\n(.*?)```", POT_PAGE, re.DOTALL)[1], names)
    expected = eval(theirs, names)
    np.testing.assert_allclose(eval(ours, names), expected, atol=2e-3 * np.abs(expected).max())
