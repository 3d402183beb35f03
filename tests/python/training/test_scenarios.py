"""Training loops, hooks and the rest behave as in eager code, on each back end."""

import pytest

from cases import training_cases
from harness.training_parity import assert_as_eager

CASES = {name[5:]: case for name, case in vars(training_cases).items() if name.startswith("case_")}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("backend", ["native", "reference", "paddle"])
@pytest.mark.parametrize("name", CASES)
def test_scenario(name, backend):
    assert_as_eager(CASES[name], backend, full_graph=not hasattr(CASES[name], "may_break"))
