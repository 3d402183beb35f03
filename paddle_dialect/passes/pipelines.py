"""Which passes run, in which order, and a record of what they did."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from paddlefx.paddle_dialect.passes import PASSES, Pass, fusion
from paddlefx.paddle_dialect.patterns import Rule
from paddlefx.paddle_dialect.patterns.report import PassReport, Refusal
from paddlefx.paddle_dialect.support.errors import PaddlefxError

Passes = Sequence[str | Pass | Rule]
"""Names of passes and pipelines, and a user's own passes and rules."""


@dataclass(frozen=True)
class Pipeline:
    name: str
    summary: str
    passes: tuple[str, ...]


_TIDY = ("dce", "drop-detach", "canonicalize", "cse")
_FOLD = ("const-fold", "cse")

# Large patterns come first, before a small one can match part of them. Folding comes last:
# it turns the ops that lay weights out for the fused kernels into derived weights.
# A kernel that is wrong for some values (see `FusedKernel.hazard`) is in no pipeline.
GPU = Pipeline(
    "gpu-pipeline",
    "fuse into Paddle's GPU kernels, and fold",
    (
        *_TIDY,
        "conv-bn-fuse",
        "multi-transformer-int8-fuse",
        "multi-transformer-fuse",
        "attention-fuse",
        "feedforward-fuse",
        "fc-fuse",
        "preln-residual-bias-fuse",
        "bn-add-act-fuse",
        "conv-elementwise-add-act-fuse",
        "transpose-flatten-concat-fuse",
        *_FOLD,
    ),
)
CPU = Pipeline(
    "cpu-pipeline",
    "fuse into Paddle's CPU kernels, and fold",
    (
        *_TIDY,
        "conv-bn-fuse",
        "self-attention-fuse",
        "squared-mat-sub-fuse",
        "seqpool-cvm-concat-fuse",
        "seqpool-concat-fuse",
        "seqconv-eltadd-relu-fuse",
        "seq-concat-fc-fuse",
        "fc-gru-fuse",
        "repeated-fc-relu-fuse",
        "fc-fuse",
        *_FOLD,
    ),
)
NATIVE = Pipeline(
    "native-pipeline",
    "prepare for native code, which fuses loops by itself",
    (*_TIDY, "conv-bn-fuse", "decompose", *_FOLD),
)
PIPELINES = {pipeline.name: pipeline for pipeline in (GPU, CPU, NATIVE)}


@dataclass
class Statistics:
    reports: list[PassReport] = field(default_factory=list)
    """One for each pass that ran, in order."""

    @property
    def fused(self) -> Counter[str]:
        """How often each fusion rule fired."""
        fusions = (report.fired for report in self.reports if report.name.endswith("-fuse"))
        return sum(fusions, Counter[str]())

    @property
    def refusals(self) -> list[Refusal]:
        return [refusal for report in self.reports for refusal in report.refusals]

    def table(self) -> str:
        """A line for each pass: its time, and what fired."""
        width = max((len(report.name) for report in self.reports), default=0)
        return "\n".join(
            f"{report.name:{width}} {report.seconds * 1e3:8.1f} ms  {_tally(report.fired)}"
            for report in self.reports
        )


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "-"


def resolve(passes: Passes) -> list[Pass]:
    """The passes meant by names of passes and pipelines, with or without the flag's dashes."""
    if isinstance(passes, str):
        raise PaddlefxError(f"passes must be a list of names, such as [{passes!r}]")
    resolved = []
    for each in passes:
        if isinstance(each, Pass):
            resolved.append(each)
        elif isinstance(each, Rule):
            resolved.append(fusion(f"{each.name}-fuse", "", each))
        elif (name := str(each).removeprefix("--")) in PIPELINES:
            resolved += resolve(PIPELINES[name].passes)
        elif name in PASSES:
            resolved.append(PASSES[name])
        else:
            close = difflib.get_close_matches(name, [*PASSES, *PIPELINES], n=1)
            advice = f"did you mean {close[0]!r}?" if close else "pfx-opt --help lists them"
            raise PaddlefxError(f"there is no pass {each!r}: {advice}")
    return resolved
