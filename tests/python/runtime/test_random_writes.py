"""Random programs of views, writes and reads, against NumPy. Small integers keep them exact."""

import math
import random

import numpy as np
import paddle
import pytest

import paddlefx
from harness.host_as_device import HostAsDevice
from harness.native_harness import guarded

pytestmark = pytest.mark.filterwarnings("error:paddlefx:RuntimeWarning")

SHAPES = [(6, 37), (4, 6, 10), (3, 1, 8, 4), (45,)]
DTYPES = ["float32", "float32", "int64", "float64"]


class RandomProgram:
    """Its lines mean the same to NumPy and to Paddle, and run on arrays as they are written."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype, shape = self.random.choice(DTYPES), self.random.choice(SHAPES)
        self.shapes = [shape, self.random.choice([shape, *SHAPES])]
        self.values = dict(zip(["t", "u", "x", "at"], self.inputs(0), strict=True))
        self.lines, self.views, self.copies = [], ["t", "t", "u"], []
        steps = [self.view, self.view, self.read, self.copy, self.assign, self.assign, self.put]
        for _ in range(self.random.randint(3, 12)):
            self.random.choice([*steps, self.mask])()
        self.assign()
        self.read()
        results = ", ".join(f"{name} + 0" for name in self.copies)
        self.text = "\n    ".join(["def run(t, u, x, at):", *self.lines, f"return [{results}]"])
        exec(self.text, scope := {})
        self.run = scope["run"]

    def inputs(self, seed):
        draw = np.random.default_rng(seed).integers
        tensors = [draw(-4, 5, shape).astype(self.dtype) for shape in (*self.shapes, [400])]
        return [*tensors, draw(0, 1000, [4])]

    def add(self, line):
        exec(line, self.values)
        self.lines.append(line)

    def define(self, names, expression):
        names.append(f"v{len(self.lines)}")
        self.add(f"{names[-1]} = {expression}")

    def evaluate(self, expression):
        return eval(expression, self.values)

    def part(self, size):
        first, last = sorted(self.random.choices(range(size), k=2))
        step = self.random.choice([1, 1, 2, 3])
        backwards = f"{last}:{first - size - 1}:-{step}"
        return self.random.choice([":", f"{first}:{last + 1}:{step}", f"{first}:", backwards])

    def sliced(self, name):
        shape = self.values[name].shape
        parts = [self.part(size) for size in shape]
        if len(shape) > 1 and self.random.random() < 0.5:
            axis = self.random.randrange(len(shape))
            parts[axis] = str(self.random.randrange(-shape[axis], shape[axis]))
        return f"{name}[{', '.join(parts)}]"

    def view(self):
        name = self.random.choice(self.views)
        shape, choices = self.values[name].shape, [self.sliced(name)] * 2
        choices.append(f"{name}.transpose({self.random.sample(range(len(shape)), len(shape))})")
        choices += [f"{name}[None]"] if len(shape) < 4 else []
        choices += [f"{name}[at[0] % {shape[0]}]"] if len(shape) > 1 else []
        if name in ("t", "u"):
            count = math.prod(shape)
            rows = self.random.choice([n for n in range(1, count) if count % n == 0])
            choices += [f"{name}.reshape([{rows}, -1])", f"{name}.reshape([-1, {shape[-1]}])"]
        self.define(self.views, self.random.choice(choices))

    def read(self):
        self.define(self.copies, f"{self.random.choice(self.views)}.sum(0)")
        if self.random.random() < 0.2:  # a check that depends on the state
            self.define(self.copies, f"x[({self.copies[-1]} > 0).astype('int64').reshape([-1])]")

    def copy(self):
        self.define(self.copies, f"{self.sliced(self.random.choice(self.views))} * 1")

    def value_for(self, place):
        shape = self.evaluate(place).shape
        fresh = f"x[:{math.prod(shape)}].reshape({list(shape)})" if math.prod(shape) < 400 else "2"
        alike = [f"{n} * 1" for n in self.views + self.copies if self.values[n].shape == shape]
        own = [f"{place} + {fresh}", f"{place}[::-1] * 1", f"{place} * 2 - 1"]
        return self.random.choice([fresh, "3", f"x[:{shape[-1]}]", *own, *alike[-3:]])

    def assign(self):
        name = self.random.choice(self.views)
        place = self.random.choice([self.sliced(name)] * 4 + [f"{name}[:]"])
        self.add(f"{place} = {self.value_for(place)}")

    def put(self):
        name = self.random.choice(self.views)
        shape = self.values[name].shape
        axes = self.random.sample(range(len(shape)), min(len(shape), self.random.randint(1, 2)))
        parts = [f"at % {size}" if axis in axes else ":" for axis, size in enumerate(shape)]
        place = f"{name}[{', '.join(parts)}]"
        self.add(f"{place} = {self.value_for(place)}")

    def mask(self):
        name = self.random.choice(self.views)
        shape = self.values[name].shape
        if len(shape) > 1 and shape[0] > 1 and shape[-1] > 1:
            first = f"{name}[:{', 0' * (len(shape) - 1)}]"
            mask = self.random.choice([f"x[:{shape[0]}] > 0", f"{first} < 0"])
            self.add(f"{name}[{mask}] = x[:{shape[-1]}]")


def assert_same(program, seed, actual):
    arrays = program.inputs(seed)
    expected = [*program.run(*arrays), *arrays]
    for ours, numpys in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, numpys, program.text)


def run_on_tensors(seed, backend):
    program = RandomProgram(seed)
    fast = paddlefx.compile(program.run, backend=backend, full_graph=True)
    for call in (1, 2):
        tensors = list(map(paddle.to_tensor, program.inputs(call)))
        assert_same(program, call, [x.numpy() for x in (*fast(*tensors), *tensors)])


def run_on_arrays(seed, backend, tmp_path):
    """With a page that may not be touched beside each, and on cuda as the GPU's own."""
    program, path = RandomProgram(seed), tmp_path / "writes.mlir"
    paddlefx.export(program.run, *map(paddle.to_tensor, program.inputs(0))).save(path)
    loaded = paddlefx.load(path, backend)
    for call, at_end in enumerate((False, True)):
        arrays = [guarded(x.shape, x.dtype, at_end) for x in program.inputs(call)]
        for array, values in zip(arrays, program.inputs(call), strict=True):
            array[...] = values
        if backend == "cuda":
            results = [x.memory.to_array(x) for x in loaded(*map(HostAsDevice, arrays))]
        else:
            results = loaded(*arrays)
        assert_same(program, call, [*results, *arrays])


@pytest.mark.parametrize("seed", range(40))
def test_native_kernels_write_in_place(seed):
    run_on_tensors(seed, "native")


@pytest.mark.parametrize("backend", ["cuda", "reference", "paddle"])
@pytest.mark.parametrize("seed", range(40, 52))
def test_writes_that_follow_the_graph(seed, backend):
    run_on_tensors(seed, backend)


@pytest.mark.parametrize("backend", ["native", "cuda"])
@pytest.mark.parametrize("seed", range(52, 72))
def test_a_program_writes_arrays_in_place(seed, backend, tmp_path, request):
    if backend == "cuda" and request.config.getoption("--gpu"):
        pytest.skip("only the interpreter takes host memory for a GPU's")
    run_on_arrays(seed, backend, tmp_path)
