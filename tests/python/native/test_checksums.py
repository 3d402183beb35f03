import numpy as np
import pytest

from harness.native_harness import guarded
from paddlefx.lowering.cpu.runtime.checksums import NativeChecksums
from paddlefx.lowering.host.checksums import CHECKSUM, PortableChecksums, spans_of


@pytest.fixture(scope="module", params=[NativeChecksums, PortableChecksums])
def checksums(request):
    return request.param()


def recorded(checksums, memory):
    spans = spans_of(memory.ctypes.data, memory.ctypes.data + memory.nbytes)
    checksums.record(spans)
    return spans


@pytest.mark.parametrize("size", [1, 3, 127, 128, 129, 4096, 4097, 70_000, 600_001])
def test_every_bit_counts_and_nothing_beyond_is_read(checksums, size):
    memory = guarded([size], np.uint8, True)
    memory[...] = np.random.randint(0, 256, size)
    spans = recorded(checksums, memory)
    holds = checksums.test(spans, ())
    for place in {0, size - 1, *np.random.randint(0, size, 200)}:
        assert holds()
        bit = 1 << place % 8
        memory[place] ^= bit
        assert not holds()
        memory[place] ^= bit
    assert (recorded(checksums, memory.copy())[:, CHECKSUM] == spans[:, CHECKSUM]).all()


def swap_rows(x):
    x[[2, 6]] = x[[6, 2]]


def swap_neighbours(x):
    x[0, [0, 1]] = x[0, [1, 0]]


def negate_a_column(x):
    x[:, 1] *= -1


def negate_two_a_block_apart(x):
    x[[0, 4], 1] *= -1


@pytest.mark.parametrize(
    "change", [swap_rows, swap_neighbours, negate_a_column, negate_two_a_block_apart]
)
def test_changes_that_a_plain_sum_would_miss(checksums, change):
    memory = np.random.standard_normal([8, 256]).astype("float32")
    holds = checksums.test(recorded(checksums, memory), ())
    change(memory)
    assert not holds()
