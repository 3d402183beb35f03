"""Messages in the form `file:line:col: error: text`, and comments that expect them."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from paddlefx.paddle_dialect.support.errors import Origin, PaddlefxError

_LONGEST_MESSAGE = 800
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_COMMENT = re.compile(r"//\s*(expected-(?:error|warning|remark|note)\b.*)")
_EXPECTATION = re.compile(
    r"expected-(?P<severity>\w+)\s*(?:@(?P<place>[+-]\d{1,9}|above|below))?\s*\{\{(?P<text>.*)\}\}\s*"
)


@dataclass(frozen=True)
class Diagnostic:
    origin: Origin
    message: str
    severity: str = "error"

    def __str__(self) -> str:
        """One line of moderate length, though the message may quote a damaged file."""
        text, half = self.message, _LONGEST_MESSAGE // 2
        if len(text) > _LONGEST_MESSAGE:
            text = f"{text[:half]} ... {text[-half:]}"
        line = f"{self.origin}: {self.severity}: {text}"
        return _CONTROL.sub(lambda found: repr(found[0])[1:-1], line)

    def meets(self, expected: "Diagnostic") -> bool:
        return (
            self.severity == expected.severity
            and (self.origin.file, self.origin.line) == (expected.origin.file, expected.origin.line)
            and expected.message in self.message
        )


def diagnose(error: Exception, file: str) -> Diagnostic:
    if isinstance(error, PaddlefxError):
        return Diagnostic(error.origin if error.origin.file else Origin(file), error.message)
    return Diagnostic(Origin(file), f"{type(error).__name__}: {error}")


def guarded(file: str, command: Callable[[], int]) -> int:
    """The command's exit status. What it raises is one message, by default about `file`."""
    try:
        with warnings.catch_warnings():
            # Whenever Paddle comes to be imported, it misses a compiler cache.
            warnings.filterwarnings("ignore", module=r"paddle\b")
            return command()
    except BrokenPipeError:
        # Python would complain again as it flushes the stream on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        print(diagnose(error, file), file=sys.stderr)
        return 1


def verify(produced: Sequence[Diagnostic], text: str, start: Origin) -> Iterator[Diagnostic]:
    """An error for each expectation in `text` that is not met, and each error that none expects."""
    unclaimed = list(produced)
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if not (comment := _COMMENT.search(line)):
            continue
        here = Origin(start.file, start.line + index, comment.start(1) + 1)
        if not (parts := _EXPECTATION.fullmatch(comment[1])):
            yield Diagnostic(here, "write this as expected-error @+1 {{part of the message}}")
            continue
        place = Origin(start.file, start.line + _target(lines, index, parts["place"]))
        expected = Diagnostic(place, parts["text"], parts["severity"])
        if found := next((each for each in unclaimed if each.meets(expected)), None):
            unclaimed.remove(found)
        else:
            yield Diagnostic(
                here, f'expected {expected.severity} "{parts["text"]}" was not produced'
            )
    for each in unclaimed:
        if each.severity == "error":
            yield Diagnostic(each.origin, f"unexpected error: {each.message}")


def _target(lines: Sequence[str], index: int, place: str | None) -> int:
    """The line meant. `@above` and `@below` pass over lines that hold only expectations."""
    if place not in ("above", "below"):
        return index + int(place or 0)
    step = 1 if place == "below" else -1
    index += step
    while 0 <= index < len(lines) and _COMMENT.match(lines[index].strip()):
        index += step
    return index
