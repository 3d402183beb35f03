import operator
import random

import pytest

from paddlefx.paddle_dialect.sizes.environment import (
    SizeEnv,
    broadcast,
    equal,
    require_equal,
    simplify,
)
from paddlefx.paddle_dialect.sizes.expressions import bounds, evaluate, maximum, minimum, source
from paddlefx.paddle_dialect.support.errors import InvalidOp, Undecidable

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (minimum, min),
    (maximum, max),
]


def random_size(rng, values, depth):
    """A size, and what plain integer arithmetic makes of the same steps."""
    if not depth:
        number = rng.randint(-4, 9)
        return rng.choice([*values.items(), (number, number)])
    (a, x), (b, y) = (random_size(rng, values, rng.randrange(depth)) for _ in range(2))
    symbolic, plain = rng.choice(OPERATIONS if y else OPERATIONS[:3])
    return symbolic(a, b), plain(x, y)


def holds(env, **values):
    return all(eval(guard.source(), values) for guard in env.guards)


def test_canonical_forms_keep_the_value():
    rng = random.Random(0)
    for _ in range(3000):
        env = SizeEnv()
        values = {env.dimension(hint): hint for hint in rng.sample(range(1, 40), 3)}
        size, expected = random_size(rng, values, 5)
        low, high = bounds(size)
        assert evaluate(size, values) == expected
        assert eval(source(size), {s.name: value for s, value in values.items()}) == expected
        assert low <= expected <= high


def test_equal_sizes_have_one_form():
    env = SizeEnv()
    h, w = env.dimension(), env.dimension()
    assert ((h + 1) // 2 + 1) // 2 == (h + 3) // 4
    assert (h + 1) * (w - 2) * 12 // (3 * h + 3) == 4 * w - 8
    assert h * w - w * h == 0


def test_a_branch_is_guarded():
    env = SizeEnv()
    size = env.dimension(5)
    assert size > 2
    assert not equal(size, 7)
    assert [holds(env, s0=value) for value in (2, 3, 7, 8)] == [False, True, False, True]


def test_what_the_bounds_settle_needs_no_guard():
    env = SizeEnv()
    size = env.dimension(5)
    before = env.guards
    assert size * 2 > 1
    assert env.guards == before


def test_an_equality_replaces_the_newer_symbol():
    env = SizeEnv()
    a, b = env.dimension(3), env.dimension(6)
    require_equal(b, a * 2, "unequal")
    assert simplify(b + 1) == 2 * a + 1
    assert int(a) == 3
    assert simplify(b) == 6


def test_a_size_of_one_is_pinned_only_when_it_broadcasts():
    env = SizeEnv()
    a, b, c = env.dimension(1), env.dimension(1), env.dimension(4)
    assert broadcast([a], [b]) == (a,)
    assert holds(env, s0=9, s1=9, s2=4)
    assert broadcast([a], [c]) == (c,)
    assert not holds(env, s0=9, s1=9, s2=9)


def test_sizes_that_do_not_broadcast():
    with pytest.raises(InvalidOp, match=r"shapes \[2, 3\] and \[s0\] do not broadcast"):
        broadcast([2, 3], [SizeEnv().dimension(4)])


def test_no_answer_without_a_hint_or_while_frozen():
    env = SizeEnv()
    with pytest.raises(Undecidable):
        equal(env.dimension(), 3)
    size = env.dimension(3)
    with env.frozen(), pytest.raises(Undecidable):
        equal(size, 3)
    assert simplify(size) == size
