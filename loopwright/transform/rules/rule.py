"""What every rule is: a step that edits the function's text, which is then read again."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from loopwright.frontend.c.other_builds import other_builds
from loopwright.frontend.c.syntax import AST
from loopwright.frontend.source.edits import Edit, apply_edits
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import Refusal, differs_between_builds, in_build
from loopwright.transform.rules.code import Code
from loopwright.transform.step import FactorStep, LoopStep, Step


@dataclass(frozen=True, slots=True)
class Rule(Step):
    """A rule needs no guard: the new text computes what the old did, wherever that was defined."""

    @abstractmethod
    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        """The changes to the function's text. Raises Refusal unless they are proved safe."""

    @classmethod
    @abstractmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        """The uses of the rule that may apply to this loop. Some may then be refused."""

    def rewrite(self, code: Code) -> bytes:
        """The whole file after the rule. Raises Refusal."""
        try:
            text, _ = self._edited(code), code.build_tests  # which may refuse
            for build in other_builds(code.loops):
                with in_build(build.name):
                    if self._edited(Code(build.loops)) != text:
                        raise differs_between_builds(code.line(code.loop(self.names[-1])))
            return text
        except Refusal as refusal:
            raise self.refusal(refusal.line, refusal.reason, refusal.remedy) from None

    def _edited(self, code: Code) -> bytes:
        if code.c89:
            raise Refusal(code.line(code.function.node), "rules write C99", "build with -std=c99 or later")
        return apply_edits(code.source, self.edits(code, code.loop(self.names[-1])))

    def apply(self, nest: Nest) -> Nest:
        raise self.refusal(nest.site.line, "a rule must come before every step that is not one")

    @property
    def action(self) -> str:
        return f"apply {self}"


@dataclass(frozen=True, slots=True)
class LoopRule(Rule, LoopStep):
    @classmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        yield cls(label)


@dataclass(frozen=True, slots=True)
class FactorRule(Rule, FactorStep):
    pass


@dataclass(frozen=True, slots=True)
class NameRule(Rule):
    """Written `rule(NAME,LOOP)`, where the name is a variable's or a function's."""

    subject: str
    loop: str
