"""Kernels agree with the reference, for static and changing shapes."""

import pytest

from cases.native_programs import PROGRAMS, build, other_inputs
from fuzz import differential
from fuzz.native_fuzz import random_case
from harness.interpreted_gpu import on_cuda


@pytest.mark.parametrize("name", PROGRAMS)
def test_static_shapes(name):
    on_cuda(build(name)).check()


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", PROGRAMS)
def test_one_routine_serves_every_shape(name):
    case = on_cuda(build(name, is_dynamic=True))
    for inputs in other_inputs(name):
        case.check(*inputs)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_of_views_and_products(seed):
    on_cuda(random_case(seed)).check(tolerance=1e-4)


@pytest.mark.parametrize("seed", range(100))
def test_random_graphs_of_awkward_sizes_dtypes_and_values(seed):
    assert differential.check(seed, backends=["cuda"])["cuda after passes"]
