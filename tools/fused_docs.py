"""Writes the reference in docs/fused-ops.md: `python tools/fused_docs.py`."""

from pathlib import Path

from paddlefx.paddle_dialect.ir.definition import spelling
from paddlefx.paddle_dialect.ops.fused.declaration import FUSIONS, MOST_BLOCKS

PAGE = Path(__file__).parents[1] / "docs" / "fused-ops.md"
ORDER = sorted(FUSIONS, key=lambda op: (not FUSIONS[op].kernel.cpu, op.name))


def devices(kernel):
    def short(dtype):
        return dtype.value.replace("float", "f")

    listed = {"CPU": kernel.cpu, "GPU": kernel.gpu}
    return "; ".join(f"{d} {' '.join(map(short, each))}" for d, each in listed.items() if each)


def verified(kernel):
    cpu = "modelled (the tests run it where there is AVX-512)" if kernel.needs_avx512 else "ran"
    levels = [f"CPU: {cpu}"] * bool(kernel.cpu) + ["GPU: modelled"] * bool(kernel.gpu)
    return "; ".join(levels) or "decomposed"


def preconditions(kernel):
    needs = [*kernel.needs, *["AVX-512"] * kernel.needs_avx512, *["Ampere"] * kernel.needs_ampere]
    needs += [f"Ampere for {use}" for use in kernel.wrong_before_ampere]
    return "; ".join(needs + [f"B ≤ {MOST_BLOCKS:,}"] * bool(kernel.grid_batch))


def hazards():
    lines = ["| Flag | Where its kernel is wrong |", "|---|---|"]
    fusions = (FUSIONS[op] for op in ORDER if FUSIONS[op].kernel.hazard)
    return "\n".join(lines + [f"| `{each.flag}` | {each.kernel.hazard} |" for each in fusions])


def table():
    lines = ["| Op | Flag | Devices | Preconditions | Verified |", "|---|---|---|---|---|"]
    for op in ORDER:
        flag, kernel = FUSIONS[op].flag, FUSIONS[op].kernel
        cells = f"[`{op.name}`](#{op.name})", f"`{flag}`", devices(kernel) or "none"
        lines.append(f"| {' | '.join([*cells, preconditions(kernel), verified(kernel)])} |")
    return "\n".join(lines)


def entry(op):
    def parameter(name):
        default = f" = {op.defaults[name]!r}" if name in op.defaults else ""
        return f"    {name}: {spelling(op.annotations[name])}{default},\n"

    signature = f"(\n{''.join(map(parameter, op.parameters))})"
    code = f"```text\n{op}{signature} -> {spelling(op.annotations['return'])}\n```"
    return f"### {op.name}\n\n{op.__doc__}\n\nKernel: `{FUSIONS[op].kernel.name}`.\n\n{code}"


def updated(page):
    """The page, with each generated part written anew."""
    parts = {"table": table(), "hazards": hazards(), "reference": "\n\n".join(map(entry, ORDER))}
    for name, text in parts.items():
        start, end = f"<!-- generated {name} -->\n", "<!-- end -->"
        before, after = page.split(start)
        page = f"{before}{start}{text}\n{after[after.index(end) :]}"
    return page


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text("utf-8")), "utf-8")
