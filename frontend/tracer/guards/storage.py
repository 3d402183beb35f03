"""Reads and writes inside outside objects: one key or field at a time, or through a shadow."""

import collections
import types

from paddlefx.frontend.tracer.guards import kinds
from paddlefx.frontend.tracer.guards.checks import Source
from paddlefx.frontend.tracer.guards.heap import Heap, Outside, Unread
from paddlefx.frontend.tracer.interpreter.values import ABSENT, Raised, Value
from paddlefx.frontend.tracer.tensors import GraphBreak, Symbolic

_SUBSCRIPTABLE = (dict, collections.OrderedDict, types.MappingProxyType)
"""Mappings whose `[]` runs no code of the user's, and inserts nothing."""


class Storage(Heap):
    def lookup(self, mapping: Value, key: Value) -> Value:
        """Return what a dict holds under a constant key, or ABSENT."""
        outside = self.objects.get(id(mapping))
        if outside is None or outside.shadow is not None:
            return dict.get(mapping if outside is None else outside.shadow, key, ABSENT)
        if key not in outside.known:
            outside.known[key] = self._read_key(outside, key)
        return outside.known[key]

    def _read_key(self, outside: Outside, key: Value) -> Value:
        real, literal = outside.real, self.guards.literal(key)
        path = self._path(outside, key)
        if type(real) in _SUBSCRIPTABLE:
            found = real.get(key, ABSENT)
            source = outside.holding(outside.source.then(f"[{literal}]", path))
            if found is ABSENT:
                test = outside.source.within(f"{literal} in ", "", path)
                self.guards.require(outside.holding(test), "@", "absent")
                return ABSENT
        else:
            found = dict.get(real, key, ABSENT)
            source = outside.source.within("dict.get(", f", {literal}, ABSENT)", path)
        return self.read(found, source, is_buffer=outside.holds_buffers)

    def _path(self, outside: Outside, key: Value) -> str:
        if outside.prefix is None or not isinstance(key, str):
            return f"{outside.source.path}[{key!r}]"
        return outside.prefix + key if outside.prefix else self.guards.unique(key)

    def store(self, mapping: Value, key: Value, value: Value) -> None:
        """Write under a constant key. ABSENT removes the key, which must be there."""
        outside = self.objects.get(id(mapping))
        base: Value = kinds.container_base(type(mapping))
        method, operands = (
            (base.__delitem__, (key,)) if value is ABSENT else (base.__setitem__, (key, value))
        )
        if outside is None or outside.shadow is not None:
            method(self.writable(mapping), *operands)
        elif key not in outside.known or outside.known[key] is not value:
            outside.known[key] = value
            self.defer(outside, method, *operands)
            if outside.holds_buffers:
                self.history.expect_to_vary(self._path(outside, key))

    def defer(self, outside: Outside, method: Value, *operands: Value) -> None:
        """Have the compiled segment call a method of an outside object."""
        outside.effects.append((method, operands))
        outside.is_written = True

    def load_field(self, owner: Value, descriptor: Value) -> Value:
        """Read a slot, a cell or another attribute that C code keeps. It may be ABSENT."""
        outside = self.find(owner)
        if outside is None:
            return read_field(descriptor, owner)
        if descriptor not in outside.notes:
            name = getattr(descriptor, "__name__", "property")
            found, is_cell = read_field(descriptor, outside.real), type(owner) is types.CellType
            path = outside.source.path + ("" if is_cell else f".{name}")
            if found is not ABSENT and getattr(type(owner), name, None) is descriptor:
                source = outside.source.then(f".{name}", path)
            else:
                source = self.guards.call(
                    read_field, path, self.guards.constant(descriptor), outside.source
                )
            outside.notes[descriptor] = self.read(found, source)
        return outside.notes[descriptor]

    def store_field(self, owner: Value, descriptor: Value, value: Value) -> None:
        outside = self.find(owner)
        if outside is None:
            _store_field(owner, descriptor, value)
        else:
            outside.notes[descriptor] = value
            self.defer(outside, _store_field, descriptor, value)

    def untouched_list(self, value: Value) -> Outside | None:
        """The record of an outside list, if reading it piece by piece gives the truth."""
        outside = self.objects.get(id(value))
        if outside and type(value) is list and outside.shadow is None and not outside.is_written:
            return outside
        return None

    def length(self, container: Value) -> Value:
        outside = self.objects.get(id(container))
        base: Value = kinds.container_base(type(container))
        if outside is None or outside.shadow is not None or outside.is_written:
            return base.__len__(self.contents(container))
        if len not in outside.notes:
            measure = len if type(container) is base else base.__len__
            source = self.guards.call(measure, f"len({outside.source.path})", outside.source)
            source.trusted = outside.source.trusted
            outside.notes[len] = self.read(measure(container), outside.holding(source))
        return outside.notes[len]

    def item(self, outside: Outside, index: int) -> Value:
        """Read one element of an untouched list, without depending on its length."""
        if index not in outside.known:
            source = outside.holding(outside.source.then(f"[{index}]"))
            outside.known[index] = self.read(outside.real[index], source)
        return outside.known[index]

    def contents(self, container: Value) -> Value:
        """Return an object whose contents C code may read, in place of this one."""
        outside = self.objects.get(id(container))
        if outside is None or container is not outside.real or container is outside.shadow:
            return container
        if outside.shadow is None:
            outside.shadow = self._shadow(outside)
            self.objects[id(outside.shadow)] = outside
            for method, operands in outside.effects:
                if method is not _store_field:
                    method(outside.shadow, *operands)
            outside.effects = [effect for effect in outside.effects if effect[0] is _store_field]
        return outside.shadow

    def writable(self, container: Value) -> Value:
        contents = self.contents(container)
        if outside := self.objects.get(id(container)):
            outside.is_written = True
        return contents

    def _shadow(self, outside: Outside) -> Value:
        real, source = outside.real, outside.source
        base: Value = kinds.container_base(type(real))
        if type(real) is types.MappingProxyType:
            base = dict
        if base is None:
            if real == ():
                return real
            raise GraphBreak(f"{source.path} is a {type(real).__name__}, which cannot be traced")
        if issubclass(base, dict):
            return self._shadow_dict(outside, base)
        if type(real) is not list:
            source = source.within(
                f"list({self.guards.constant(base)}.__iter__(", "))", source.path
            )
            self.guards.variable(source)
        items = list(base.__iter__(real))
        self.guards.require(source, f"len(@) != {len(items)}", f"{len(items)} items")
        unread = [Unread(outside.holding(source.then(f"[{n}]")), x) for n, x in enumerate(items)]
        if base is set:
            return {self.key(item) for item in unread}
        if base is collections.deque:
            self.guards.require_value(outside.source.then(".maxlen"), real.maxlen)
            return base(unread, real.maxlen)
        shadow = base()
        list.extend(shadow, unread)
        return shadow

    def _shadow_dict(self, outside: Outside, base: Value) -> Value:
        real, source = outside.real, outside.source
        reader = type(real) if type(real) in _SUBSCRIPTABLE else base
        name = self.guards.constant(reader)
        keys = source.within(f"tuple({name}.keys(", "))", f"the keys of {source.path}")
        values = outside.holding(source.within(f"tuple({name}.values(", "))", source.path))
        names = tuple(reader.keys(real))
        traced = self._read_keys(names, outside.holding(keys))
        shadow = base()
        for index, (key, value) in enumerate(zip(traced, reader.values(real), strict=True)):
            path = self._path(outside, key if kinds.is_constant(key) else index)
            shadow[key] = Unread(values.then(f"[{index}]", path).held_by(values), value)
        # Writes to a class are known, although they are not among its effects.
        shadow.update(
            (key, item)
            for key, item in outside.known.items()
            if key in shadow and item is not ABSENT
        )
        return shadow

    def _read_keys(self, keys: tuple[Value, ...], source: Source) -> list[Value]:
        if all(type(key) is str for key in keys):
            self.guards.require(source, f"@ != {self.guards.constant(keys)}", repr(list(keys)))
            return list(keys)
        self.guards.require(source, f"len(@) != {len(keys)}", f"{len(keys)} keys")
        return [self.key(Unread(source.then(f"[{i}]"), key)) for i, key in enumerate(keys)]

    def key(self, value: Value) -> Value:
        """Return a value in a form that C code may hash and compare."""
        value = self.settle(value)
        cls: Value = type(value)
        if isinstance(value, Symbolic):
            return value.specialize()
        if issubclass(cls, tuple) and cls.__hash__ is tuple.__hash__:
            return tuple.__new__(cls, map(self.key, self.contents(value)))
        if kinds.is_constant(value) or kinds.is_definition(value) or cls is kinds.Identity:
            return value
        if cls.__hash__ is None:
            raise Raised(TypeError(f"unhashable type: '{cls.__name__}'"))
        if cls.__hash__ is not object.__hash__ or cls.__eq__ is not object.__eq__:
            raise GraphBreak(f"a {cls.__name__} with its own hash is used as a key")
        if outside := self.objects.get(id(value)):
            outside.is_hashed = True
        return value


def read_field(descriptor: Value, owner: Value) -> Value:
    try:
        return descriptor.__get__(owner)
    except (AttributeError, ValueError):  # An empty cell raises ValueError.
        return ABSENT


def _store_field(owner: Value, descriptor: Value, value: Value) -> None:
    if value is ABSENT:
        descriptor.__delete__(owner)
    else:
        descriptor.__set__(owner, value)
