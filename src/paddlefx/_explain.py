"""`explain`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from paddlefx._compile import new_cache
from paddlefx._runtime import Executable
from paddlefx._wrappers import unwrap
from paddlefx.frontend.tracer import Break, Cache, Recompilation
from paddlefx.paddle_dialect import Graph
from paddlefx.paddle_dialect.errors import Origin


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
    """How often each fusion fired."""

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
                *_section("Fused", (f"{name}: {n}" for name, n in self.fused.most_common())),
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


def _summary(graph: Graph) -> str:
    nodes = list(graph.nodes())
    common = Counter(node.label for node in nodes).most_common()
    listed = ", ".join(f"{count} {label}" for label, count in common[:6])
    return f"{_count(nodes, 'op')}: {listed}{', ...' if len(common) > 6 else ''}"


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Compile and run one call, and report its graphs, graph breaks and fallback ops.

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
    cache.call(original, *args, **kwargs)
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
    )
