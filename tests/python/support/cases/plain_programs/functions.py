"""Calls, closures, names and generators."""

import functools
import types

from cases.plain_programs.objects import Animal
from cases.plain_programs.registry import program


@program
def calls(items, table, n):
    def everything(a, b=n, /, c=3, *rest, d, e=5, **more):
        return a, b, c, rest, d, e, more

    partial = functools.partial(everything, 0, d=n)
    return everything(1, d=4), everything(*items, 9, d=0, **table), partial(e=1), partial.keywords


def _result_of(call):
    try:
        return call()
    except TypeError:
        return "TypeError"


@program
def bad_calls(items, table, n):
    def two(a, b):
        return a + b

    return [
        _result_of(call)
        for call in (
            lambda: two(1),
            lambda: two(1, 2, 3),
            lambda: two(1, a=2),
            lambda: two(**table, c=1),
            lambda: two(a=1, **table),
            lambda: n(),
            lambda: n + "text",
            lambda: len(n),
            lambda: {items: 1},
            lambda: Animal(1),
            lambda: two(**table),
        )
    ]


@program
def closures(items, table, n):
    count = 0

    def bump(by: int = 1) -> int:
        nonlocal count
        count += by + n
        return count

    def factorial(k):
        return 1 if k < 2 else k * factorial(k - 1)

    late = [lambda: i for i in range(3)]  # noqa: B023
    return bump(), bump(2), count, factorial(n), [f() for f in late], bump.__annotations__


@program
def decorators(items, table, n):
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            items.append(function.__name__)
            return function(*args, **kwargs)

        return wrapper

    @logged
    def double(x):
        """Twice."""
        return 2 * x

    return double(n), double.__name__, double.__doc__


@program
def unbound_variables(items, table, n):
    if n > 2:
        late = 1
    gone = 2
    del gone
    found = []
    for read in (lambda: late, lambda: missing):  # noqa: F821
        try:
            found.append(read())
        except NameError as error:
            found.append(str(error))
    try:
        return gone  # noqa: F821
    except UnboundLocalError as error:
        return found, str(error)


@program
def deleted_names(items, table, n):
    global SCRATCH
    SCRATCH = cell = n
    doubled = (lambda: cell + SCRATCH)()  # noqa: F821
    del SCRATCH, cell
    return doubled, "SCRATCH" in globals()


@program
def imports(items, table, n):
    import os.path
    from math import gcd

    return gcd(n, 6), os.path.sep


def _echo(log):
    try:
        received = yield "ready"
        while received:
            try:
                received = yield received * 2
            except KeyError:
                received = yield "caught"
        return "done"
    finally:
        log.append("cleaned")


def _outer(log):
    log.append((yield from _echo(log)))
    yield from [1, 2]


@program
def generators(items, table, n):
    source = _outer(items)
    got = [next(source), source.send(n + 1), source.throw(KeyError("k")), source.send(0)]
    closed = _outer(items)
    next(closed)
    closed.close()
    return got, list(source), next(closed, "closed"), isinstance(source, types.GeneratorType)


@program
def stop_iteration_in_generator(items, table, n):
    try:
        return list(next(iter(())) for _ in items)  # noqa: C400
    except RuntimeError as error:
        return str(error), type(error.__cause__)
