"""A quick slice of the generated programs. Run random_programs.py for more."""

import pytest

from fuzz.random_programs import differs


@pytest.mark.parametrize("seed", range(40))
def test_same_as_eager(seed):
    assert differs(seed, "reference" if seed % 4 == 0 else "paddle") is None
