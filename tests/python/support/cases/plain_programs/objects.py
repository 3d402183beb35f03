"""Classes, records, operators and pattern matching."""

import abc
import collections
import copy
import dataclasses
import enum
import functools
import math
import operator
import types

from cases.plain_programs.registry import program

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


class Half:
    def __float__(self):
        return 2.5

    @property
    def __class__(self):
        return Box


class Two:
    def __index__(self):
        return 2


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
def conversions(items, table, n):
    half = Half()
    return math.floor(half), complex(half), float(Two()), int(Two()), isinstance(half, Box)


@program
def copied_objects(items, table, n):
    box, frozen = Box(n, items), Frozen(n)
    twin = copy.deepcopy(box)
    twin.tags.append(n)
    return twin, box, copy.copy(frozen), copy.copy(Point(n, items)), copy.copy(Vector(n))
