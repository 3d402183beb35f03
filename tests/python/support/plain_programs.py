"""Programs without tensors, on which the interpreter must agree with CPython.

Each takes a list, a dict and a number, and may change the first two.
"""

import abc
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import inspect
import itertools
import math
import operator
import re
import sys
import types
import typing
import weakref

import numpy as np

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


Point = collections.namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass(order=True)
class Box:
    size: int
    tags: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.area = self.size**2


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    left: int
    right: str = "r"


class Vector:
    __slots__ = ("parts",)

    def __init__(self, *parts):
        self.parts = parts

    def __add__(self, other):
        if not isinstance(other, Vector):
            return NotImplemented
        return Vector(*map(operator.add, self.parts, other.parts))

    def __radd__(self, other):
        return Vector(*(part + other for part in self.parts))

    def __neg__(self):
        return Vector(*[-part for part in self.parts])

    def __len__(self):
        return len(self.parts)

    def __getitem__(self, index):
        return self.parts[index]

    def __eq__(self, other):
        return isinstance(other, Vector) and self.parts == other.parts

    def __repr__(self):
        return f"Vector{self.parts}"


class Doubled:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner):
        return self if instance is None else getattr(instance, self.name)

    def __set__(self, instance, value):
        setattr(instance, self.name, value * 2)


class Animal(abc.ABC):
    legs = 4
    weight = Doubled()

    def __init__(self, weight):
        self.weight = weight

    @abc.abstractmethod
    def sound(self): ...

    @classmethod
    def kind(cls):
        return cls.__name__.lower()

    @staticmethod
    def twice(text):
        return text * 2

    @property
    def name(self):
        return self.__dict__.get("_name", "nameless")

    @name.setter
    def name(self, value):
        self._name = value.title()

    @functools.cached_property
    def load(self):
        return self.weight / self.legs

    def __getattr__(self, name):
        if name.startswith("likes_"):
            return name[6:]
        raise AttributeError(name)


class Bird(Animal):
    legs = 2

    def __init__(self, weight):
        super().__init__(weight + 1)

    def sound(self):
        return self.twice("tweet") + super().kind()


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


class Logged:
    def __init__(self, log, swallow=False):
        self.log, self.swallow = log, swallow

    def __enter__(self):
        self.log.append("enter")
        return len(self.log)

    def __exit__(self, kind, error, traceback):
        self.log.append(f"exit {kind and kind.__name__}")
        return self.swallow


class Refused(ValueError):
    def __init__(self, code):
        super().__init__(f"refused with {code}")
        self.code = code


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


@program
def regular_expressions(items, table, n):
    found = re.match(r"(\w)(\d+)", f"x{n}")
    return found.group(2), re.sub("[ab]", "_", "".join(table))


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


@program
def exceptions(items, table, n):
    for attempt in range(3):
        try:
            try:
                if attempt == 0:
                    raise Refused(n)
                items.append(table["a"] // (attempt - 1))
            except Refused as error:
                items.append((error.code, str(error)))
                raise KeyError("wrapped") from error
            else:
                continue
            finally:
                items.append("finally")
        except (KeyError, ArithmeticError) as error:
            items.append((repr(error), type(error.__cause__), type(error.__context__)))


@program
def implicit_chaining(items, table, n):
    try:
        try:
            items[9]
        except IndexError:
            table["nothing"]
    except KeyError as error:
        return type(error.__context__), list(map(next, [iter(items), iter(()), iter(items)]))


@program
def reraise_and_assert(items, table, n):
    try:
        try:
            assert n > 100, f"{n} is small"
        except AssertionError:
            items.append("seen")
            raise
    except Exception as error:
        return error
    finally:
        items.append("last")


@program
def uncaught(items, table, n):
    items.append("before")
    with Logged(items):
        if n != 2:
            raise Refused(n)
    return "fine"


@contextlib.contextmanager
def _setting(table, value):
    old, table["a"] = table["a"], value
    try:
        yield old
    except ZeroDivisionError:
        table["divided"] = True
    finally:
        table["a"] = old


@program
def context_managers(items, table, n):
    with Logged(items, swallow=True) as depth, _setting(table, n) as old:
        items.append((depth, old, table["a"]))
        items.append(1 / (n - 2))
        raise Refused(0)
    with contextlib.suppress(IndexError), contextlib.nullcontext():
        items[99]
    with Logged(items):
        return table


def _classify(subject):
    match subject:
        case None | True:
            return "singleton"
        case int(number) if number > 2:
            return f"big {number}"
        case [first, *rest]:
            return first, rest
        case {"a": value, **others}:
            return value, others
        case Box(size, tags=[]):
            return size
        case Colour.RED | "text":
            return "named"
        case _:
            return "other"


@program
def pattern_matching(items, table, n):
    subjects = [None, n, items, table, Box(n), Point(1, 2), Colour.RED, "text", 1.5, {}]
    return [_classify(subject) for subject in subjects]


@program
def records(items, table, n):
    box, point = Box(n, items), Point(n, y=2)
    frozen = dataclasses.replace(Frozen(n), right="s")
    space = types.SimpleNamespace(a=n)
    space.b = point._replace(x=0)
    return box, box.area, box < Box(3), frozen, frozen == Frozen(n, "s"), point._asdict(), space


@program
def enumerations(items, table, n):
    colour = Colour(n % 2 + 1)
    return colour, colour.name, colour is Colour.RED, {Colour.BLUE: 1}.get(colour), Colour["RED"]


@program
def overloaded_operators(items, table, n):
    vector = Vector(*items) + -Vector(n, n, n)
    vector += vector
    return vector, sum([vector, vector]), list(vector), 2 in vector, bool(Vector()), vector != n


@program
def classes(items, table, n):
    bird = Bird(n)
    before = bird.name
    bird.name = "polly"
    bird.legs = 1
    del bird.legs
    kinds = isinstance(bird, Animal | int), issubclass(Bird, (int, Animal)), type(bird).__name__
    return before, bird.sound(), bird.likes_seed, vars(bird), kinds, callable(bird)


@program
def abstract_types(items, table, n):
    return (
        isinstance(items, collections.abc.Sequence),
        isinstance(table, typing.Mapping),
        isinstance(n, collections.abc.Iterable),
        list[int],
        typing.cast(int, n),
    )


class Half:
    def __float__(self):
        return 2.5

    @property
    def __class__(self):
        return Box


class Two:
    def __index__(self):
        return 2


@program
def conversions(items, table, n):
    half = Half()
    return math.floor(half), complex(half), float(Two()), int(Two()), isinstance(half, Box)


@program
def copies(items, table, n):
    nested = {"items": items, "again": items}
    deep = copy.deepcopy(nested)
    deep["items"].append(n)
    return deep, copy.copy(items) is items, id(items) == id(nested["again"])


@program
def copied_objects(items, table, n):
    box, frozen = Box(n, items), Frozen(n)
    twin = copy.deepcopy(box)
    twin.tags.append(n)
    return twin, box, copy.copy(frozen), copy.copy(Point(n, items)), copy.copy(Vector(n))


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
def introspection(items, table, n):
    names = list(inspect.signature(_setting).parameters)
    with contextlib.ExitStack() as stack:
        stack.enter_context(Logged(items))
    return names, sys.version_info >= (3, 11), Bird(n).load, _squared(n), _REFERENCE().legs


_REFERENCE = weakref.ref(Bird)


@functools.cache
def _squared(n):
    return n * n


@program
def numpy_on_constants(items, table, n):
    array = np.arange(n + 1) * 2.0
    return array, int(np.prod(items)), np.sqrt(n), array.sum(), array.shape, np.finfo("float32").eps


@program
def imports(items, table, n):
    import os.path
    from math import gcd

    return gcd(n, 6), os.path.sep


@program
def deleted_names(items, table, n):
    global SCRATCH
    SCRATCH = cell = n
    doubled = (lambda: cell + SCRATCH)()  # noqa: F821
    del SCRATCH, cell
    return doubled, "SCRATCH" in globals()
