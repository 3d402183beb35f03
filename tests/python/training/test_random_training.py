"""A slice of what `training_fuzz.py` runs."""

import pytest

from fuzz import training_fuzz


@pytest.mark.parametrize("seed", range(5))
def test_a_random_program_trains_as_it_does_eagerly(seed):
    training_fuzz.check(seed)
