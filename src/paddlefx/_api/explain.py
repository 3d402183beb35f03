"""`explain`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from paddlefx._api.compile import new_cache
from paddlefx._api.wrappers import unwrap
from paddlefx._paddle.executable import Executable
from paddlefx.frontend.tracer import Break, Cache, Recompilation
from paddlefx.lowering.timing import kernel_timings
from paddlefx.paddle_dialect import Graph
from paddlefx.paddle_dialect.support.errors import Origin

_MOST_LISTED = 6


@dataclass(frozen=True)
class Fallback:
    """An op that runs on Paddle's kernel inside a graph."""

    op: str
    origin: Origin

    def __str__(self) -> str:
        layer = f" in {self.origin.layer}" if self.origin.layer and self.origin.file else ""
        return f"{self.origin}: {self.op}{layer}"


@dataclass(frozen=True, repr=False)
class Report:
    graphs: list[Graph]
    """As traced, before any pass. `str` gives MLIR."""

    breaks: list[Break]
    fallbacks: list[Fallback]
    recompilations: list[Recompilation]
    fused: Counter[str]
    """How often each fusion pass's rule fired. Native code fuses loops besides, without rules."""

    _native_kernels: list[tuple[str, ...]]
    """The ops in each."""

    _weight_watches: list[str]

    def __repr__(self) -> str:
        counts = [
            _count(self.graphs, "graph"),
            _count(self.breaks, "graph break"),
            _count(self.fallbacks, "fallback op"),
        ]
        return "\n".join(
            [
                ", ".join(counts),
                *_section("Graphs", map(_summary, self.graphs)),
                *_section("Fused by passes", _tally(self.fused)),
                *_section(
                    f"Fused into {_count(self._native_kernels, 'native kernel')}",
                    _commonest(f"of {', '.join(ops) or 'copying'}" for ops in self._native_kernels),
                ),
                *_section("Changes to weights are found by", self._weight_watches),
                *_section("Graph breaks", self.breaks),
                *_section("Left to Paddle's kernels", self.fallbacks),
                *_section("Recompiled", self.recompilations),
            ]
        )


def _count(items: Sequence[object], noun: str) -> str:
    return f"{len(items)} {noun}{'' if len(items) == 1 else 's'}"


def _section(title: str, items: Iterable[object]) -> list[str]:
    lines = [f"  {item}" for item in items]
    return [f"\n{title}:", *lines] if lines else []


def _tally(counts: Counter[str]) -> list[str]:
    return [f"{count} {name}" for name, count in counts.most_common()]


def _commonest(names: Iterable[str]) -> list[str]:
    lines = _tally(Counter(names))
    return lines if len(lines) <= _MOST_LISTED else [*lines[:_MOST_LISTED], "..."]


def _summary(graph: Graph) -> str:
    nodes = list(graph.nodes())
    return f"{_count(nodes, 'op')}: {', '.join(_commonest(node.label for node in nodes))}"


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Compile and run one call, and report its graphs, fusions, graph breaks and fallback ops.

    For a function or layer that is already compiled, the report keeps its back end and passes, and
    also says why its earlier calls recompiled.
    """
    original, handler = unwrap(model)
    earlier = getattr(handler, "__self__", None)
    cache = (
        Cache(replace(earlier.options, full_graph=False))
        if isinstance(earlier, Cache)
        else new_cache()
    )
    timings = kernel_timings(lambda: cache.call(original, *args, **kwargs))
    segments = list(cache.segments)
    compiled = list(dict.fromkeys(segment.compiled for segment in segments if segment.compiled))
    executables = [each.run for each in compiled if isinstance(each.run, Executable)]
    nodes = [node for executable in executables for node in executable.fallbacks]
    return Report(
        graphs=[each.graph for each in compiled],
        breaks=list(dict.fromkeys(segment.cause for segment in segments if segment.cause)),
        fallbacks=[Fallback(node.label, node.origin) for node in nodes],
        recompilations=[*(earlier.recompilations if earlier else ()), *cache.recompilations],
        fused=sum((e.statistics.fused for e in executables if e.statistics), Counter[str]()),
        _native_kernels=[each.ops for each in timings if each.is_generated],
        _weight_watches=sorted({watch for e in executables if (watch := e.weight_watch)}),
    )
