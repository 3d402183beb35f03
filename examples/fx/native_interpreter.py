"""Lower a graph to instructions for a small interpreter in machine code, which llvmlite builds."""

import ctypes
import operator

import numpy as np
from llvmlite import binding

import paddlefx

OPCODES = {operator.add: 0, operator.sub: 1, operator.mul: 2}

# Each instruction is an opcode and two registers. Its result goes to the next free register.
INTERPRETER = """
define void @run(ptr %code, i64 %count, ptr %registers, ptr %results) {
entry:
  br label %step
step:
  %i = phi i64 [0, %entry], [%next, %step]
  %at = getelementptr {i64, i64, i64}, ptr %code, i64 %i
  %instruction = load {i64, i64, i64}, ptr %at
  %opcode = extractvalue {i64, i64, i64} %instruction, 0
  %left = extractvalue {i64, i64, i64} %instruction, 1
  %right = extractvalue {i64, i64, i64} %instruction, 2
  %a.at = getelementptr double, ptr %registers, i64 %left
  %b.at = getelementptr double, ptr %registers, i64 %right
  %a = load double, ptr %a.at
  %b = load double, ptr %b.at
  %sum = fadd double %a, %b
  %difference = fsub double %a, %b
  %product = fmul double %a, %b
  %is.add = icmp eq i64 %opcode, 0
  %is.mul = icmp eq i64 %opcode, 2
  %additive = select i1 %is.add, double %sum, double %difference
  %result = select i1 %is.mul, double %product, double %additive
  %result.at = getelementptr double, ptr %results, i64 %i
  store double %result, ptr %result.at
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %step, label %done
done:
  ret void
}
"""

binding.initialize_native_target()
binding.initialize_native_asmprinter()
machine = binding.Target.from_default_triple().create_target_machine()
engine = binding.create_mcjit_compiler(binding.parse_assembly(INTERPRETER), machine)
run = ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * 4)(engine.get_function_address("run"))


def lower(function):
    *nodes, output = paddlefx.symbolic_trace(function).graph.nodes
    register = {node: index for index, node in enumerate(nodes)}
    calls = [node for node in nodes if node.op == "call_function"]
    code = np.array([[OPCODES[node.target], *map(register.get, node.args)] for node in calls])

    def call(*inputs):
        registers = np.array([*inputs, *[0.0] * len(code)])
        run(
            code.ctypes.data, len(code), registers.ctypes.data, registers[len(inputs) :].ctypes.data
        )
        return registers[register[output.args[0]]]

    return call


def difference_of_squares(x, y):
    return (x + y) * (x - y)


result = lower(difference_of_squares)(5.0, 3.0)
print(result)
assert result == 16
