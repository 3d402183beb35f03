"""Raising, catching and context managers."""

import contextlib

from cases.plain_programs.registry import program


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
def setting(table, value):
    old, table["a"] = table["a"], value
    try:
        yield old
    except ZeroDivisionError:
        table["divided"] = True
    finally:
        table["a"] = old


@program
def context_managers(items, table, n):
    with Logged(items, swallow=True) as depth, setting(table, n) as old:
        items.append((depth, old, table["a"]))
        items.append(1 / (n - 2))
        raise Refused(0)
    with contextlib.suppress(IndexError), contextlib.nullcontext():
        items[99]
    with Logged(items):
        return table
