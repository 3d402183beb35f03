"""A seeded generator of small tensor programs, and their comparison with eager Paddle.

python dev.py fuzz random_programs --count 2000 --backend paddle
"""

import argparse
import random
import sys
import types
import warnings

import numpy as np
import paddle

import paddlefx

TENSORS = ("a", "b", "c")
NUMBERS = ("n", "k", "state.count", "len(log)", "a.shape[0]", "table['hits']", "2", "1")


class Writer:
    """Every tensor variable keeps the shape [rows, 3], so that any two can meet.

    Values are small multiples of a quarter, on which float32 arithmetic is exact: rounding can
    then never send the two runs down different branches.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.may_break = seed % 3 != 0
        self.helpers = 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def name(self):
        return self.pick(*TENSORS)

    def number(self):
        one = self.pick(*NUMBERS)
        return self.pick(one, f"({one} % 3)", f"({one} + {self.pick(*NUMBERS)})", f"min({one}, 2)")

    def tensor(self, depth=2):
        if depth == 0:
            return self.pick(*TENSORS, *TENSORS, "state.last", "table['kept']")

        def inner():
            return self.tensor(depth - 1)

        return self.pick(
            inner,
            lambda: f"({inner()} {self.pick('+', '-')} {inner()})",
            lambda: f"({inner()} {self.pick('+', '-', '*')} {self.number()})",
            lambda: f"({inner()} * scale).floor()",
            lambda: f"paddle.maximum({inner()}, {inner()})",
            lambda: f"paddle.where({inner()} > 0, {inner()}, {inner()})",
            lambda: f"paddle.nn.functional.relu({inner()})",
            lambda: f"({inner()} + {inner()}.sum(0, keepdim=True)).clip(-9, 9)",
            lambda: f"{inner()}.T.T",
            lambda: f"{inner()}[:, ::-1]",
            lambda: f"{inner()}.detach()",
            lambda: f"({inner()} + 0).reshape([-1]).reshape([-1, 3])",
            lambda: f"paddle.concat([{inner()}[:, 1:], {inner()}[:, :1]], 1)",
            lambda: f"sum(t * i for i, t in enumerate(({inner()}, {inner()})))",
            lambda: f"({inner()} if {self.condition()} else {inner()})",
        )

    def condition(self):
        plain = (
            lambda: f"{self.number()} {self.pick('<', '==', '>=')} {self.number()}",
            lambda: f"{self.name()} is {self.name()}",
            "mode == 'on'",
            "'extra' in table",
            "log",
        )
        on_data = (lambda: f"{self.name()}.sum() > 0", lambda: f"{self.name()}[0, 1].item() < 1")
        return self.pick(*plain, *on_data * self.may_break)

    def simple_statement(self):
        def value():
            return f"{self.tensor()}.clip(-9, 9)"

        plain = (
            lambda: f"{self.name()} = {value()}",
            lambda: f"{self.name()} = {value()}",
            lambda: f"{self.name()} = {self.tensor(1)}",
            "a, b = b, a",
            lambda: f"{self.name()}.add_({value()}).clip_(-9, 9)",
            lambda: f"{self.name()}[:, {self.pick(0, 1, -1)}] = {value()}[:, 0]",
            lambda: f"{self.name()}[0] = {self.number()} % 4",
            lambda: f"{self.name()}[-1].scale_(-1.0)",
            lambda: f"k = {self.number()} % 5",
            lambda: f"log.append({self.pick(self.number, self.tensor)})",
            lambda: f"state.count = (state.count + {self.number()}) % 7",
            lambda: f"state.last = {value()}",
            "table['hits'] += 1",
            lambda: f"table['kept'] = {self.name()}",
            lambda: f"table['extra'] = {self.number()}",
            "table.pop('extra', None)",
            lambda: f"if {self.condition()}: raise KeyError({self.number()})",
        )
        breaking = (
            lambda: f"k = int({self.name()}.abs().sum()) % 4",
            lambda: f"scale = {self.name()}.clip(-2, 2).max().item()",
            lambda: f"outside(log, {self.name()})",
            lambda: f"{self.name()} = paddle.to_tensor({self.name()}.numpy() + 1)",
        )
        return self.pick(*plain, *breaking * self.may_break)

    def block(self, depth, *last):
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth)]
        return [f"    {line}" for line in [*lines, *last]]

    def statement(self, depth):
        if depth == 0 or self.random.random() < 0.6:
            return [self.simple_statement()]

        def body(*last):
            return self.block(depth - 1, *last)

        def leave():
            return f"if {self.condition()}: {self.pick('break', 'continue')}"

        return self.pick(
            lambda: [f"if {self.condition()}:", *body(), "else:", *body()],
            lambda: [f"for k in range({self.number()} % 3):", *body(leave())],
            lambda: [f"for k, c in enumerate([a, {self.tensor(1)}]):", *body(leave())],
            lambda: ["try:", *body(), "except KeyError:", *body()],
            lambda: ["try:", *body(), "finally:", *body()],
            lambda: ["with paddle.no_grad():", *body()],
            lambda: self.helper(body("return a - b"), "c = {}()"),
            lambda: self.helper(body("yield a", "yield c + 1"), "for b in {}(): log.append(b)"),
        )

    def helper(self, body, use):
        self.helpers += 1
        name = f"helper{self.helpers}"
        return [f"def {name}():", "    nonlocal a, b, c, k, scale", *body, use.format(name)]

    def program(self):
        body = [line for _ in range(2) for line in self.block(2)]
        head = "def program(a, b, n, scale, mode, log, table, state):"
        return "\n".join([head, "    c, k = a + b, 0", *body, "    return a, b - c, c, k"])


def outside(log, tensor):
    log.append(tensor.tolist())


def snapshot(value):
    if isinstance(value, paddle.Tensor):
        return str(value.dtype), (value.numpy() + 0.0).tolist()
    if isinstance(value, dict):
        return snapshot(list(value.items()))
    if isinstance(value, list | tuple):
        return [snapshot(item) for item in value]
    return repr(value)


def observe(function, seed):
    """Call it with changing inputs, and note all that a caller could see after each call."""
    numbers = np.random.default_rng(seed)
    log, table, state, seen, rows = [], {"hits": 0}, types.SimpleNamespace(count=0), [], 0

    def tensor():
        return paddle.to_tensor(numbers.integers(-8, 9, (rows, 3)).astype("float32") / 4)

    for call in range(4):
        if call == 0 or numbers.random() < 0.3:
            rows = int(numbers.integers(1, 5))
            state.last, table["kept"] = tensor(), tensor()
        a = tensor()
        b = a if numbers.random() < 0.15 else tensor()
        scalars = int(numbers.integers(3)), float(numbers.choice([0.5, 2.0])), "on"[call // 3 :]
        try:
            result = function(a, b, *scalars, log, table, state)
            aliases = [value is given for value in result[:3] for given in (a, b, state.last)]
        except KeyError as error:
            result, aliases = error, None
        seen.append(snapshot([result, aliases, a, b, log, table, vars(state)]))
    return seen


def differs(seed, backend):
    """Return the program's text if its compiled form behaves differently."""
    source = Writer(seed).program()
    names = {"paddle": paddle, "outside": paddlefx.disable(outside), "__name__": "generated"}
    exec(compile(source, f"<program {seed}>", "exec"), names)
    expected = observe(names["program"], seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "paddlefx: .* failed")
        warnings.filterwarnings("ignore", "paddlefx: .* keeps")
        got = observe(paddlefx.compile(names["program"], backend), seed)
    return None if got == expected else source


def main():
    parser = argparse.ArgumentParser(description="Compare random programs with eager Paddle.")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--backend", default="paddle")
    options = parser.parse_args()
    failures = 0
    for seed in range(options.first, options.first + options.count):
        try:
            problem = differs(seed, options.backend)
        except Exception as error:
            problem = repr(error)
        if problem:
            failures += 1
            print(f"seed {seed}: {problem}", flush=True)
    print(
        f"{failures} of {options.count} programs differ; {paddlefx.stats().graph_runs} graph runs"
    )
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
