import numpy as np
import pytest

from paddlefx.paddle_dialect.sizes.environment import SizeEnv
from paddlefx.paddle_dialect.sizes.expressions import maximum, minimum
from paddlefx.paddle_dialect.sizes.guards import Guard, InputSizes, compile_guards, parse_guard

SIZES = SizeEnv()
A, B, C = AXES = [SIZES.integer() for _ in range(3)]


def parsed(text):
    return parse_guard(text, lambda position, axis: AXES[axis])


@pytest.mark.parametrize("relation", ["==", "!=", ">="])
@pytest.mark.parametrize(
    "size", [A - 3, 7 - A, A * B - 2 * C, (A + 1) // 2 - B % 3, minimum(A, 4) // maximum(B, -C)]
)
def test_the_saved_form_reads_back_as_the_same_guard(size, relation):
    guard = Guard(size, relation)
    assert parsed(guard.source(lambda symbol: f"dim(0, {AXES.index(symbol)})")) == guard


@pytest.mark.parametrize(
    "text",
    [
        "dim(0, 0)",
        "dim(0, 0) < 1",
        "dim(0, 0) ** 2 >= 0",
        "dim(0, 0) >= 0.5",
        "len(dim(0, 0)) >= 0",
        " * ".join(["(dim(0, 0) + dim(0, 1) + dim(0, 2) + 1)"] * 50) + " >= 0",
    ],
    ids=lambda text: text[:24],
)
def test_other_text_is_refused(text):
    with pytest.raises(SyntaxError):
        parsed(text)


@pytest.mark.parametrize(
    ("shape", "number", "reason"),
    [
        ((4, 2, 3), 2, None),
        ((4, 2), 2, "x has another rank"),
        ((4, 2, 5), 2, "x is no longer of shape [-1, -1, 3]"),
        ((4, 1, 3), 2, "x.shape[1] does not fit"),
        ((4, 2, 3), 0, "n != 0"),
    ],
)
def test_guards_come_before_the_sizes_that_they_protect(shape, number, reason):
    inputs = [InputSizes(0, "x", (A, A // B, 3)), InputSizes(1, "n", B)]
    mismatch = compile_guards(2, inputs, [Guard(B, "!=")])
    assert mismatch([np.zeros(shape), number]) == reason
