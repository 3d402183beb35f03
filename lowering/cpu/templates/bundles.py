"""Fills a padded tensor's borders in the kernel that computes its inside.

That saves launches, and each thread then holds the borders of its own rows.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from paddlefx.lowering.cpu.templates.kernel import KernelBuilder, Template, Work
from paddlefx.lowering.loops.buffers import Buffer, Temporary
from paddlefx.lowering.loops.scalars import points
from paddlefx.lowering.loops.stages import Flow, Fork, Loop, expand, leaves
from paddlefx.paddle_dialect.sizes.expressions import minimum


@dataclass(frozen=True)
class Bundle:
    """The templates that make up one kernel."""

    main: Template
    fills: list[Template]

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for part in (self.main, *self.fills) for buffer in part.buffers]

    def signature(self) -> Hashable:
        return tuple(part.stage.signature() for part in (self.main, *self.fills))

    def work(self) -> Work:
        work = self.main.work()
        return replace(work, cycles=sum((fill.work().cycles for fill in self.fills), work.cycles))

    def emit(self, kernel: KernelBuilder) -> None:
        for part in (*self.fills, self.main):
            part.emit(kernel)


def bundle(templates: Sequence[Flow[Template]]) -> list[Flow[Bundle]]:
    hosts = _hosts(templates)
    bundles = {host: Bundle(host, []) for host in hosts.values()}

    def place(template: Template) -> list[Bundle]:
        host = hosts.get(template.stage.targets[0].buffer)
        if host is not None and _is_fill(template):
            bundles[host].fills.append(template)
            return []
        return [bundles.get(template) or Bundle(template, [])]

    return expand(templates, place)


def _is_fill(template: Template) -> bool:
    return not template.stage.loads and all(not value.free for value in template.stage.values)


def _hosts(templates: Sequence[Flow[Template]]) -> dict[Buffer, Template]:
    """For each buffer, a kernel that stores to it exactly once, before anything has read it."""
    hosts: dict[Buffer, Template] = {}
    excluded: set[Buffer] = set()
    for step in templates:
        if isinstance(step, Loop | Fork):
            body: Sequence[Flow[Template]] = step.body
            for buffer in (buffer for template in leaves(body) for buffer in template.buffers):
                excluded.add(buffer)
                hosts.pop(buffer, None)
            continue
        excluded.update(load.buffer for load in step.stage.loads)
        buffer = step.stage.targets[0].buffer
        is_stored_once = isinstance(buffer, Temporary) and not buffer.is_rewritten
        always_runs = minimum(points(step.stage.axes), 1) == 1
        if is_stored_once and always_runs and buffer not in excluded and not _is_fill(step):
            hosts.setdefault(buffer, step)
    return hosts
