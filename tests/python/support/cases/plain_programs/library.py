"""The standard library and NumPy."""

import collections
import contextlib
import copy
import functools
import inspect
import re
import sys
import typing
import weakref

import numpy as np

from cases.plain_programs.exceptions import Logged, setting
from cases.plain_programs.objects import Bird
from cases.plain_programs.registry import program


@program
def regular_expressions(items, table, n):
    found = re.match(r"(\w)(\d+)", f"x{n}")
    return found.group(2), re.sub("[ab]", "_", "".join(table))


@program
def abstract_types(items, table, n):
    return (
        isinstance(items, collections.abc.Sequence),
        isinstance(table, typing.Mapping),
        isinstance(n, collections.abc.Iterable),
        list[int],
        typing.cast(int, n),
    )


@program
def copies(items, table, n):
    nested = {"items": items, "again": items}
    deep = copy.deepcopy(nested)
    deep["items"].append(n)
    return deep, copy.copy(items) is items, id(items) == id(nested["again"])


@program
def introspection(items, table, n):
    names = list(inspect.signature(setting).parameters)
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
