"""The calls that reach the CUDA driver through cuda-bindings, against a stand-in for libcuda."""

import functools
import gc
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest

import paddlefx
import stand_in_arrays as device
from harness.processes import exit_code
from harness.saved_models import save_static
from harness.stand_in_driver import StandInDriver, build_library
from paddlefx.lowering.cuda import binaries
from paddlefx.lowering.cuda.runtime import devices, routine
from paddlefx.lowering.cuda.runtime.plan import Plan

pytestmark = [
    pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in needs a C compiler"),
    pytest.mark.filterwarnings("error:paddlefx:RuntimeWarning"),
]


class Branches(paddle.nn.Layer):
    """Three products that may run side by side, and temporaries that take each other's place."""

    def __init__(self):
        super().__init__()
        self.layers = paddle.nn.LayerList(paddle.nn.Linear(8, 8) for _ in range(6))

    def forward(self, x):
        a, b, c, d, e, f = self.layers
        first, second = d(a(x).tanh()), e(b(x).tanh())
        return paddle.nn.functional.softmax(f(first * second) + c(x)), first


def add_into(x, y):
    x.add_(y)


def fill_cache(cache, x, at):
    cache[0] = x
    total = cache.sum(0)
    cache[at] = total
    cache[x[:6] > 0] = x
    return total


def count_up(x):
    return paddle.static.nn.while_loop(lambda x: x < 30, lambda x: [x + 1], [x])[0]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("launch"), paddlefx.varying(paddle.randn([3, 8]), 0)
    build_library(folder)
    paddlefx.export(Branches(), rows).save(folder / "branches.mlir")
    table, ids = paddle.nn.Embedding(5, 4), paddle.to_tensor([1, 2])
    paddlefx.export(table, ids).save(folder / "table.mlir")
    paddlefx.load(save_static(count_up, folder, [1])).save(folder / "count.mlir")
    with paddle.no_grad():
        paddlefx.export(add_into, paddle.ones([4, 3]), paddle.ones([4, 3])).save(
            folder / "add.mlir"
        )
    examples = paddle.ones([6, 8]), paddle.ones([8]), paddle.to_tensor([1, 2, 3])
    paddlefx.export(fill_cache, *examples).save(folder / "cache.mlir")
    return folder


@pytest.fixture
def on_driver(files, monkeypatch, request):
    """Decorates a function of a driver and `load`, and runs it at once in a process of its own."""
    if request.config.getoption("--gpu"):
        pytest.skip("the bindings have loaded the real driver")
    monkeypatch.delenv("TRITON_INTERPRET")
    monkeypatch.setattr(routine, "Plan", Plan)
    monkeypatch.setattr(devices, "_arenas", {})

    def load(name, backend="cuda"):
        return paddlefx.load(files / f"{name}.mlir", backend)

    def run(test=None, **card):
        def child():
            driver = StandInDriver(files / "libcuda.so.1", **card)
            device.use(driver)
            try:
                test(driver, load)
            finally:
                print(*driver.violations, file=sys.stderr)
            assert not driver.violations and not driver.context_stack

        if test is None:
            return functools.partial(run, **card)
        assert exit_code(child) == 0

    return run


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 8), "float32")


def assert_right(got, x, load):
    for ours, expected in zip(got, load("branches", "reference")(x), strict=True):
        np.testing.assert_allclose(ours, expected, 1e-4, 1e-5)


def test_a_shape_that_comes_again_is_one_graph_and_a_new_one_compiles_nothing(on_driver):
    @on_driver
    def _(driver, load):
        program = load("branches")
        assert_right(program(rows(5)), rows(5), load)
        kernels, modules = driver.calls["cuLaunchKernel"], driver.calls["cuModuleLoadData"]
        assert kernels > 5 and not driver.calls["cuGraphLaunch"]
        for seed in (1, 2, 3):
            assert_right(program(rows(5, seed)), rows(5, seed), load)
        assert driver.calls["cuLaunchKernel"] == kernels
        assert (driver.calls["cuGraphCreate"], driver.calls["cuGraphLaunch"]) == (1, 3)
        for count in (300, 2, 300, 5, 5):  # the arena moves
            assert_right(program(rows(count)), rows(count), load)
        assert driver.calls["cuModuleLoadData"] == modules
        assert len(driver.blocks) == 13  # six weights, six biases and the arena


def test_graphs_are_bounded_and_everything_goes_with_the_program(on_driver):
    @on_driver
    def _(driver, load):
        routine.MOST_PLANS = 3
        program = load("branches")
        for count in (9, 9, 8, 8, 7, 7, 6, 6, 5, 5):
            program(rows(count))
        assert driver.calls["cuGraphCreate"] - driver.calls["cuGraphExecDestroy"] == 3
        del program
        gc.collect()
        assert driver.calls["cuGraphCreate"] == driver.calls["cuGraphExecDestroy"]
        assert driver.calls["cuModuleLoadData"] == driver.calls["cuModuleUnload"]
        assert len(driver.blocks) == 1  # the arena


def test_the_arena_shrinks_after_one_large_call(on_driver):
    @on_driver
    def _(driver, load):
        devices._PATIENCE = 2
        program = load("branches")
        program(rows(500))
        free = driver.free_bytes
        for _ in range(4):
            assert_right(program(rows(2)), rows(2), load)
        assert driver.free_bytes > free


def test_kernels_come_from_the_disk(on_driver):
    on_driver(lambda driver, load: load("branches")(rows(5)))

    @on_driver
    def _(driver, load):
        binaries.build = None
        assert_right(load("branches")(rows(5)), rows(5), load)


def test_device_arrays_pass_without_a_copy_and_in_order(on_driver):
    @on_driver
    def _(driver, load):
        program, calls = load("branches"), []
        for seed in range(4):
            x = device.asarray(rows(5, seed))
            calls.append((x, program(x)))
            x.fill(0)  # the caller's stream is behind ours by now
            if not seed:
                driver.calls.subtract(driver.calls - type(driver.calls)(cuInit=1))
        assert not [name for name in +driver.calls if "Memcpy" in name or "Synchronize" in name]
        assert driver.calls["cuGraphLaunch"] == 3
        for seed, (x, results) in enumerate(calls):
            assert_right([result.get() for result in results], rows(5, seed), load)
            assert {each.view.ctypes.data for each in (x, *results)} <= driver.pointers_seen


def test_kernels_store_into_a_device_array_once_every_check_has_passed(on_driver):
    @on_driver
    def _(driver, load):
        program, cache, expected = load("cache"), device.asarray(rows(6)), rows(6)
        for seed in range(4):
            x, at = rows(1, seed)[0], np.array([4, seed, 4])
            with pytest.raises(ValueError, match="out of range"):
                program(cache, device.asarray(x + 1), device.asarray(at + 2))
            np.testing.assert_allclose(cache.get(), expected, 1e-5, 1e-5)
            total = program(cache, device.asarray(x), device.asarray(at))
            np.testing.assert_allclose(total.get(), fill_cache(expected, x, at), 1e-5, 1e-5)
        np.testing.assert_allclose(cache.get(), expected, 1e-5, 1e-5)
        assert driver.calls["cuGraphLaunch"] == 7 and not driver.calls["cuMemcpyDtoDAsync"]


@pytest.mark.parametrize("view", [np.s_[:, ::2], np.s_[::-1, 1:9]])
def test_a_strided_device_array_gets_only_what_is_written(on_driver, view):
    @on_driver
    def _(driver, load):
        expected, x, at = rows(12).reshape(6, 16), rows(1, 1)[0], np.array([4, 1, 4])
        whole = device.asarray(expected.copy())
        total = load("cache")(whole[view], device.asarray(x), device.asarray(at))
        np.testing.assert_allclose(total.get(), fill_cache(expected[view], x, at), 1e-5, 1e-5)
        np.testing.assert_allclose(whole.get(), expected, 1e-5, 1e-5)


def test_dead_results_lend_their_memory(on_driver):
    @on_driver
    def _(driver, load):
        program, x = load("branches", "auto"), device.asarray(rows(5))
        for _ in range(3):
            program(x)
        allocations = driver.calls["cuMemAlloc"]
        for _ in range(3):
            assert_right([result.get() for result in program(x)], rows(5), load)
        assert driver.calls["cuMemAlloc"] == allocations


def test_a_dead_result_is_not_overwritten_while_another_stream_may_read_it(on_driver):
    @on_driver
    def _(driver, load):
        program, first = load("branches"), device.Array.stream
        copies = [y.copy() for y in program(device.asarray(rows(5)))]
        device.use(driver)
        for _ in range(3):
            program(device.asarray(rows(5, 1)))[0].get()
        device.Array.stream = first
        assert_right([y.get() for y in copies], rows(5), load)


def test_a_loop_reuses_the_memory_of_its_earlier_steps(on_driver):
    @on_driver
    def _(driver, load):
        assert load("count")(device.asarray(np.zeros(1, "float32"))).get() == 30
        assert driver.calls["cuMemAlloc"] < 10


def test_device_arrays_in_a_process_that_has_not_imported_paddle(on_driver):
    @on_driver
    def _(driver, load):
        del sys.modules["paddle"]
        results = load("branches", "auto")(device.asarray(rows(5)))
        assert_right([y.get() for y in results], rows(5), load)
        assert "paddle" not in sys.modules


def test_device_arrays_of_any_layout(on_driver):
    @on_driver
    def _(driver, load):
        program, values = load("branches"), rows(12).reshape(6, 16)
        for index in np.s_[:, ::2], np.s_[::-1, 3:11]:
            results = program(device.asarray(values)[index])
            assert_right([result.get() for result in results], values[index], load)
        odd = device.asarray(values.ravel())[1:41]
        odd.view = odd.view.reshape(5, 8)
        assert_right([y.get() for y in program(odd)], values.ravel()[1:41].reshape(5, 8), load)
        with pytest.raises(ValueError, match="not float64 of shape"):
            program(device.asarray(rows(2).astype("float64")))


def test_a_device_array_is_updated_in_place(on_driver):
    @on_driver
    def _(driver, load):
        values, step = rows(4), rows(4, 1)[:, :3]
        whole = device.asarray(values.copy())
        load("add")(whole[:, 1:7:2], step)
        values[:, 1:7:2] += step
        np.testing.assert_array_equal(whole.get(), values)


def test_threads_share_the_arena(on_driver):
    @on_driver
    def _(driver, load):
        programs, inputs = (
            [load("branches"), load("branches")],
            [rows(2 + n % 3, n) for n in range(12)],
        )
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda n: programs[n % 2](inputs[n]), range(12)))
        for got, x in zip(results, inputs, strict=True):
            assert_right(got, x, load)


def test_a_profile_times_each_kernel(on_driver):
    @on_driver
    def _(driver, load):
        profile = paddlefx.profile(load("table"), np.array([1, 2]))
        kernels = profile.kernels
        assert "Limits" not in repr(profile)  # those would be the CPU's
        assert [(kernel.ops, kernel.seconds) for kernel in kernels] == [(("embedding",), 0.00025)]


def test_an_index_out_of_range_raises_and_the_next_call_works(on_driver):
    @on_driver
    def _(driver, load):
        program, good = load("table"), np.array([4, 0])
        for convert in (np.asarray, device.asarray) * 2:
            with pytest.raises(ValueError, match="embedding: an index is out of range for size 5"):
                program(convert(np.array([1, 2**40])))
            np.testing.assert_array_equal(program(good), load("table", "reference")(good))


def test_no_memory_left_raises_and_a_smaller_call_works(on_driver):
    @on_driver(memory=1 << 20)
    def _(driver, load):
        program = load("branches")
        program(rows(5))
        with pytest.raises(MemoryError, match=r"the GPU has no memory left: \d+ MB are needed"):
            program(rows(50_000))
        assert_right(program(rows(5)), rows(5), load)


def test_dead_programs_make_room_for_a_new_one(on_driver):
    @on_driver(memory=6000)
    def _(driver, load):
        gc.disable()
        for _ in range(8):
            assert_right(load("branches")(rows(2)), rows(2), load)


@pytest.mark.parametrize(
    ("card", "message"),
    [
        ({"cards": 0}, "there is no NVIDIA GPU here"),
        ({"capability": 61}, "Stand-in is too old: its compute capability is 6.1"),
        ({"memory": 100}, "the GPU has no memory left"),
    ],
)
def test_a_card_that_will_not_do(on_driver, card, message):
    @on_driver(**card)
    def _(driver, load):
        layer = paddlefx.compile(Branches(), backend="cuda")
        for call in (lambda: load("branches")(rows(2)), lambda: layer(paddle.ones([2, 8]))) * 2:
            with paddle.no_grad(), pytest.raises(paddlefx.PaddlefxError, match=message):
                call()


def test_a_driver_that_lacks_a_function_is_called_too_old(on_driver):
    @on_driver(lacks="cuEventElapsedTime")
    def _(driver, load):
        with pytest.raises(paddlefx.PaddlefxError, match="driver is too old"):
            paddlefx.profile(load("table"), np.array([1, 2]))


def test_a_forked_child_is_told_why_it_cannot_use_the_card(on_driver):
    @on_driver
    def _(driver, load):
        program = load("branches")
        program(rows(2))

        def child():
            with pytest.raises(paddlefx.PaddlefxError, match="forked"):
                program(rows(2))

        assert exit_code(child) == 0
        assert_right(program(rows(2)), rows(2), load)
