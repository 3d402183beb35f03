"""The capsules that results leave in, as another library reads them."""

import weakref

import pytest

from paddlefx.lowering.cuda.runtime import dlpack
from paddlefx.paddle_dialect import DType

ADDRESS = 256  # the host cannot read it, as it cannot a card's


class Owner:
    pass


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", DType)
def test_a_capsule_describes_its_memory_and_holds_it(dtype, shape):
    owner = Owner()
    capsule, held = dlpack.capsule_for(owner, ADDRESS, shape, dtype.numpy, 0), weakref.ref(owner)
    assert dlpack.describe(capsule)[:3] == (ADDRESS, shape, dtype.value)
    del owner
    assert held()
    del capsule
    assert not held()
