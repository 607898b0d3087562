from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import otdist as library

GREYS = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


@pytest.fixture
def recolour(otdist):
    Image.fromarray(np.dstack([GREYS, GREYS // 2, 0 * GREYS])).save("palette.png")

    def run(source, *options, expect=0):
        outcome = otdist(
            "recolour", source, "palette.png", "--out", "run", "--overwrite", *options, expect=expect
        )
        return outcome.err if expect else np.asarray(Image.open("run/recoloured.png"))

    return run


@pytest.mark.parametrize("saved", ["grey", "16 bits", "indexed", "sideways"])
def test_a_picture_gives_one_result_however_it_was_saved(recolour, result, saved):
    image, exif = (
        Image.fromarray(GREYS.astype(np.uint16) * 257 if saved == "16 bits" else GREYS),
        Image.Exif(),
    )
    if saved == "sideways":
        image, exif[0x0112] = image.rotate(90, expand=True), 6
    (image.convert("P") if saved == "indexed" else image).save("source.png", exif=exif)
    np.testing.assert_array_equal(recolour("source.png"), Image.open("palette.png"))
    assert result()["converged"] and result()["files"] == ["recoloured.png", "report.html"]


def test_bad_input(recolour):
    Path("notes.png").write_text("not a picture")
    Path("cut.png").write_bytes(Path("palette.png").read_bytes()[:60])
    Image.new("1", (9000, 9000)).save("huge.png")
    causes = {
        "notes.png": "not a picture",
        "cut.png": "truncated",
        "huge.png": "81,000,000 pixels",
        "no.png": "Cannot read",
    }
    for name, cause in causes.items():
        assert cause in recolour(name, expect=2)
    assert "'sinkhorn'" in recolour("palette.png", "--method", "best", expect=2)
    assert not Path("run").exists()


def test_a_solver_that_stops_short_fails_the_run(recolour, result, monkeypatch):
    monkeypatch.setattr("otdist.transport.matrix.api.MAX_ITERATIONS", 1)
    Image.fromarray(GREYS).save("source.png")
    assert "NOT CONVERGED" in recolour("source.png", "--method", "smooth-dual", expect=3)
    assert not result()["converged"] and "<h1>NOT CONVERGED" in Path("run/report.html").read_text()


def test_the_function_gives_the_commands_answer(recolour, result):
    Image.fromarray(GREYS[::-1]).save("source.png")
    written = recolour("source.png", "--method", "sinkhorn")
    found = library.recolour(Path("source.png"), "palette.png", method="sinkhorn")
    np.testing.assert_array_equal(found.image, written)
    assert found.to_dict().items() <= result().items()
