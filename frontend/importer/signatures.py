"""The signature of any kernel of the installed Paddle, from the C++ headers that it ships.

A saved op names its attributes but not its operands, and an eager call takes both by position.
"""

import ast
import functools
import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path

_HEADERS = ("api.h", "fused_api.h")
_DECLARATION = re.compile(r"^PADDLE_API (.+?) (\w+)\((.*)\);$", re.MULTILINE)
_PARAMETER = re.compile(r"(.+?) (\w+)(?: = (.+))?")


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    default: str | None
    """As C++ writes it."""

    @property
    def is_tensor(self) -> bool:
        return "Tensor" in self.type

    @property
    def is_list(self) -> bool:
        return "IntArray" in self.type or "vector" in self.type

    def default_value(self) -> object:
        """Raises ValueError unless there is a default, and it is a plain literal."""
        text = {"true": "True", "false": "False", "{}": "()"}.get(self.default or "", self.default)
        try:
            return ast.literal_eval(re.sub(r"(?<=[\d.])f$", "", text or ""))
        except SyntaxError:
            raise ValueError(f"{self.name} has no default") from None


@dataclass(frozen=True)
class Signature:
    parameters: list[Parameter]
    result_count: int
    """A saved op may have more: those that only its gradient needs come last."""

    overwrites: dict[int, int]
    """For each result that lives in an operand's memory, that operand's position."""


@functools.lru_cache(maxsize=4096)
def signature_of(kernel: str) -> Signature | None:
    if kernel not in _declarations():
        return None
    returned, declared = _declarations()[kernel]
    results = _split(re.sub(r"^std::tuple<(.*)>$", r"\1", returned))
    parts = filter(None, map(_PARAMETER.fullmatch, _split(declared)))
    parameters = [Parameter(p[2], p[1], p[3]) for p in parts if p[2] != "predefined_out"]
    references = (index for index, result in enumerate(results) if result.endswith("&"))
    mutable = (i for i, p in enumerate(parameters) if p.is_tensor and "const" not in p.type)
    return Signature(parameters, len(results), dict(zip(references, mutable, strict=False)))


@functools.cache
def _declarations() -> dict[str, tuple[str, str]]:
    spec = importlib.util.find_spec("paddle")
    if spec is None or spec.origin is None:
        return {}
    folder = Path(spec.origin).parent / "include/paddle/phi/api/include"
    texts = [(folder / name).read_text("utf-8") for name in _HEADERS if (folder / name).exists()]
    found = _DECLARATION.findall("\n".join(texts))
    return {name: (results, parameters) for results, name, parameters in found}


def _split(parameters: str) -> list[str]:
    """At the commas that no bracket encloses."""
    parts, depth = [""], 0
    for character in parameters:
        depth += (character in "<{(") - (character in ">})")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]
