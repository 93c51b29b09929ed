"""The nests that can be run by themselves, with what is known of each."""

from dataclasses import dataclass, field

from loopwright.analysis.nests import Found
from loopwright.errors import InputError
from loopwright.ir.nest import Nest
from loopwright.ir.outline import Outline
from loopwright.ir.refusal import Refusal
from loopwright.measure.capture import Profile
from loopwright.measure.generate import Generator
from loopwright.measure.toolchain import Library
from loopwright.tuning.request import Options, Request


@dataclass(slots=True)
class Subject:
    """A nest that is to be tuned."""

    found: Found
    nest: Nest
    outline: Outline
    generator: Generator
    profile: Profile = field(default_factory=Profile)
    number: int = 0  # in the names of its snapshots
    built: Library | None = None  # the original
    skipped: str | None = None

    @staticmethod
    def of(found: Found, nest: Nest, options: Options) -> "Subject":
        outline = found.outline()
        return Subject(found, nest, outline, Generator(nest, outline, options.args))

    @property
    def place(self) -> tuple[str, int, str]:
        """What names it in records."""
        return self.found.function, self.found.line, self.found.label


def subjects_of(found: list[Found], request: Request) -> tuple[list[Subject], dict[int, Refusal]]:
    """And, by the id of their `Found`, why the others cannot be run by themselves."""
    subjects, refused = [], {}
    for each in found:
        if each.nest is not None:
            try:
                subjects.append(Subject.of(each, each.nest, request.options))
            except Refusal as refusal:
                refused[id(each)] = refusal
    known = {name for subject in subjects for name in subject.generator.names}
    for name in request.options.args if subjects else ():
        if name not in known:
            listed = f"the loops take {', '.join(sorted(known))}" if known else "the loops take none"
            raise InputError(f"--arg {name} names no input; {listed}; a macro is set with -D", request.name)
    return subjects, refused
