"""Lists, dicts, sets and iterators."""

import collections
import functools
import itertools
import operator
import types

from cases.plain_programs.registry import program


class Countdown:
    def __init__(self, start):
        self.left = start

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return self.left


class Record(collections.OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key.lower(), value)

    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@program
def list_methods(items, table, n):
    items.append(n)
    items.insert(0, items.pop())
    items.extend(x + 1 for x in (n, n))
    items.remove(n + 1)
    items += [7]
    items.sort(key=lambda item: item % 3, reverse=True)
    items.reverse()
    del items[5:]
    return items.index(items[1]), items.count(n), items.copy() is items, items * 2, [0, *items]


@program
def only_appends(items, table, n):
    items.append([n])
    items[-1].append(len(items))
    return items


@program
def dict_methods(items, table, n):
    table.setdefault("list", []).append(n)
    table.update({"z": n}, y=2)
    table["a"] = table.pop("a", 0) + 1
    del table["y"]
    merged = table | {"w": 0}
    return list(table), merged.popitem(), table.get("nothing"), len(table), dict.fromkeys("ab", n)


@program
def dict_changed_in_loop(items, table, n):
    for key, value in table.items():
        table[key] = value + n
    return table.keys() & {"a"}, list(reversed(table)), sorted(table.values())


@program
def dict_views(items, table, n):
    proxy = types.MappingProxyType(table)
    tests = (
        ("b", n) in table.items(),
        table.items() == {"a": 1, "b": 2}.items(),
        n in proxy.values(),
    )
    return tests, proxy["a"], proxy, collections.Counter([*items, n]).most_common(1)


@program
def sets(items, table, n):
    seen = set(items)
    seen.add(n)
    seen -= {1}
    return sorted(seen | {9}), seen.issubset(range(9)), frozenset(items) == seen, (1, 2) in {(1, 2)}


@program
def other_containers(items, table, n):
    queue = collections.deque(items, maxlen=3)
    queue.appendleft(n)
    groups = collections.defaultdict(list)
    for item in items:
        groups[item % 2].append(item)
    ordered = collections.OrderedDict(table)
    ordered.move_to_end("a")
    record = Record(A=1)
    record["B"] = n
    return queue, groups, ordered, record, record.b, hasattr(record, "c")


@program
def aliases(items, table, n):
    inner = [n]
    outer = [inner, inner, items]
    outer.append(outer)
    table["outer"] = outer
    inner.append(outer[0] is outer[1])
    return outer


@program
def iterators(items, table, n):
    shared = iter(items + items)
    pairs = list(zip(shared, shared, strict=True))
    numbered = [(i, a, b) for i, (a, b) in enumerate(zip(table, reversed(items), strict=False), n)]
    return pairs, numbered, next(shared, "end"), list(Countdown(n)), list(zip(Countdown(2), "ab"))  # noqa: B905


@program
def iterator_tools(items, table, n):
    return (
        list(itertools.chain(items, table)),
        list(itertools.chain.from_iterable([items, [n]])),
        list(itertools.islice(itertools.count(n), 3)),
        list(itertools.product(items[:2], "ab")),
        list(itertools.pairwise(itertools.islice(itertools.cycle(items), 5))),
        list(itertools.accumulate(items, initial=n)),
        list(itertools.zip_longest(items, table, fillvalue=n)),
        list(filter(None, map(lambda a, b: a - b, items, itertools.repeat(n)))),
        functools.reduce(operator.mul, items, n),
        sorted(table.items(), key=operator.itemgetter(1), reverse=True),
        (max(table, key=table.get), min([], default=n), any(i > n for i in items), all(items)),
    )
