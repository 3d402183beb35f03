"""The interpreter against CPython, on programs without tensors."""

import dis

import pytest

import paddlefx
from cases.plain_programs import MODULES, PROGRAMS
from paddlefx.frontend.tracer import trace
from paddlefx.frontend.tracer.interpreter import bytecode, instructions
from paddlefx.frontend.tracer.interpreter.eager import EagerMachine, unwrapped
from paddlefx.frontend.tracer.interpreter.frames import Frame
from paddlefx.frontend.tracer.interpreter.values import NULL

each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)


def observe(function, numbers=(2, 2, 3, 0, 3, 1)):
    seen = []
    for number in numbers:
        items, table = [3, 1, 2], {"a": 1, "b": number}
        try:
            result = function(items, table, number)
        except Exception as error:
            result = error
        seen.append(repr((result, items, table, result is items, result is table)))
    return seen


@each_program
def test_traced_whole(program):
    assert observe(paddlefx.compile(program, full_graph=True)) == observe(program)


@each_program
def test_run_for_real(program):
    code = bytecode.decode(program.__code__)

    def interpreted(*args):
        values = [*args] + [NULL] * (len(code.variables) - len(args))
        return unwrapped(EagerMachine([Frame(code, program.__globals__, values)]).run)

    assert observe(interpreted) == observe(program)


@pytest.mark.filterwarnings("ignore:.*keeps recompiling", "error")
@pytest.mark.parametrize("steps", [7, 12, 41])
@each_program
def test_broken_every_few_steps(program, steps, monkeypatch):
    monkeypatch.setattr(trace, "_MOST_STEPS", steps)
    numbers = (2, 2, 3)
    assert observe(paddlefx.compile(program), numbers) == observe(program, numbers)


def test_every_opcode_is_handled_or_a_break():
    opcodes = {name for name in dis.opmap if not name.startswith("INSTRUMENTED_")}
    lists = bytecode.HANDLED, set(bytecode.BREAKS), bytecode.INTERNAL
    assert {name: sum(name in listed for listed in lists) for name in opcodes} == dict.fromkeys(
        opcodes, 1
    )


def test_the_programs_reach_every_instruction():
    def codes(code):
        yield code
        for constant in code.co_consts:
            if isinstance(constant, type(code)):
                yield from codes(constant)

    values = [value for module in MODULES for value in vars(module).values()]
    functions = [value for value in values if hasattr(value, "__code__")]
    reached = {
        instruction.name
        for function in functions
        for code in codes(function.__code__)
        for instruction in bytecode.decode(code).instructions
    }
    assert set(instructions.INSTRUCTIONS) - reached <= {"UNSUPPORTED", "LOAD_FAST_AND_CLEAR"}
