"""Numbers, strings, loops and unpacking."""

import math

from cases.plain_programs.registry import program


@program
def arithmetic(items, table, n):
    m = n + 3
    m *= 2
    m **= 2
    m //= 3
    return m % 7, -n, +n, ~n, n << 2, n >> 1, n & 6, n | 8, n ^ 5, n / 4, divmod(m, 5), abs(-n)


@program
def numbers(items, table, n):
    x = n / 3
    rounded = round(x, 2), int(x), float(n), math.floor(x), math.sqrt(n), pow(n, 2), pow(n, 2, 5)
    return rounded, min(n, 2), max(x, 0.5, 1), sum([0.1] * 10), math.prod(items), int("12", 8)


@program
def comparisons(items, table, n):
    chained = 0 < n <= 3 != 4, n == 2.0, n is None, items is not table, not items
    return chained, n in items, "a" not in table, (n, 1) < (2, 2), items == [3, 1, 2], table == {}


@program
def short_circuits(items, table, n):
    return n and items, n or "none", (n > 1 and table) or None, "big" if n > 2 else "small"


@program
def loops(items, table, n):
    total = 0
    for index in range(n + 2):
        if index == 1:
            continue
        for item in items[:3]:
            if item > n:
                break
            total += item
        else:
            total *= 2
    while (n := n - 1) > 0:
        total -= 1
    return total, n


@program
def unpacking(items, table, n):
    first, *middle, last = [*items, n]
    (a, b), [c, *rest] = "xy", range(n + 1)
    a, b = b, a
    return first, middle, last, a, b, c, rest, (*items, *table), {*items, n}, {**table, "n": n}


@program
def bad_unpacking(items, table, n):
    errors = []
    for value in (items[:1], [*items, 0, 0], n, iter([1, 2])):
        try:
            _, _ = value
        except (ValueError, TypeError) as error:
            errors.append(str(error))
    return errors


@program
def slices(items, table, n):
    mine = list(range(8))
    mine[1:3] = items
    del mine[::4]
    mine[n] += 10
    return mine[::-2], mine[n:], "abcdef"[1:n], items[-1], (1, 2, 3)[n % 3 :]


@program
def comprehensions(items, table, n):
    item = "kept"
    grid = [[item * row for item in items if item != n] for row in range(2)]
    return grid, {key: value + n for key, value in table.items()}, {i % 2 for i in items}, item


@program
def strings(items, table, n):
    text = f"{n:03d}|{n / 3:.{n}f}|{items!r:>14}|{'é'!a}|{n=}"
    others = "%s-%05.1f" % (items, n), "{}{k}".format(n, k=table), str(table)  # noqa: UP031, UP032
    return text, others, "-".join(str(item) for item in items), text.upper().split("|"), ord("a")
