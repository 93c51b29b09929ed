"""The body of `POST /v1/jobs`."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WrapValidator
from pydantic_core import PydanticCustomError

from loopwright.api import examples
from loopwright.errors import InputError
from loopwright.measure import records
from loopwright.service.access.policy import MAX_TARGETS, refuse_commands
from loopwright.service.jobs.submission import BlobName, Content, Submission
from loopwright.store.targets import LOCAL
from loopwright.tuning.request import KINDS, Mode, Options, SpaceName

_DEFAULT = Options()
_NOT_OPTIONS = {"source", "source_blob", "name", "files", "target", "targets", "inputs_blob", "fresh"}

_Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
_Word = Annotated[str, Field(max_length=1024)]
_Words = Annotated[list[_Word], Field(max_length=16)]
_Integer = Annotated[int, Field(ge=-(2**63), lt=2**64)]


def _whole(value: object) -> object:
    """JSON has one kind of number, and some writers spell 3 as 3.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _either(expected: str) -> WrapValidator:
    """Reports one error for a union, instead of pydantic's error for each member."""

    def validate(value: object, check: Callable[[Any], object]) -> object:
        try:
            return check(value)
        except ValidationError:
            raise PydanticCustomError("either", "Input should be {kind}", {"kind": expected}) from None

    return WrapValidator(validate)


_Count = Annotated[int, BeforeValidator(_whole)]
_Line = Annotated[int, Field(lt=2**31), BeforeValidator(_whole)]
_Number = Annotated[_Integer | float, _either("a finite number")]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class BlobReference(_Body):
    blob: _Hash


_File = Annotated[str | BlobReference, _either('text, or {"blob": HASH}')]


class JobRequest(_Body):
    """C source, with the options of `loopwright tune` and `loopwright port` under the same names."""

    model_config = ConfigDict(json_schema_extra={"examples": examples.REQUESTS})

    source: str | None = Field(None, description="A file, a function, or a bare loop with its declarations.")
    source_blob: _Hash | None = Field(None, description="In place of `source`: an uploaded blob's hash.")
    name: _Word = Field("input.c", description="The source's name in messages and in the patch.")
    files: dict[_Word, _File] = Field({}, description="Headers, by relative path.")
    inputs_blob: _Hash | None = Field(None, description="Inputs captured by `loopwright tune`, as a blob.")
    target: _Word | None = Field(None, description=f"The kind of machine to tune for; `{LOCAL}` by default.")
    targets: list[_Word] | None = Field(
        None, max_length=MAX_TARGETS, description="In place of `target`: a parent job that compares these."
    )
    fresh: bool = Field(False, description="Tune again, even if history has the answer.")

    function: _Word | None = Field(None, description="Only this function's loops.")
    line: _Line | None = Field(None, description="Only the nest at this line.")
    include_dirs: list[_Word] = Field([], max_length=100, description="`-I`, inside the job's folder.")
    defines: list[_Word] = Field([], max_length=500, description="`-D`: NAME or NAME=VALUE.")
    cc: _Word = Field(_DEFAULT.cc, description="cc, gcc, clang, gcc-N or clang-N.")
    cflags: str = Field(_DEFAULT.cflags, max_length=8192, description="From a list of allowed flags.")
    other_builds: list[Annotated[str, Field(max_length=8192)]] = Field(
        [], max_length=100, description="Each a compiler and its flags. The patch holds for these builds too."
    )
    args: dict[_Word, _Number] = Field({}, max_length=500, description="Values to time with.")
    build: str | None = Field(None, description="Refused: a server runs no commands.")
    run: str | None = Field(None, description="Refused: a server runs no commands.")
    mode: Mode = Field(
        _DEFAULT.mode, description="Measure nothing, the top k, until the budget ends, all, or a varied k."
    )
    top_k: _Count = Field(_DEFAULT.top_k, description="How many candidates `dynamic` and `sample` measure.")
    threshold: float = Field(_DEFAULT.threshold, description="The least predicted speedup worth having.")
    budget: float | None = Field(None, description="Seconds.")
    ranker: _Word = Field(_DEFAULT.ranker, description="One of /v1/models.")
    space: SpaceName = Field(_DEFAULT.space, description="The set of schedules to choose from.")
    threads: _Count = Field(_DEFAULT.threads, description="How many the tuned code may use.")
    reassociate: bool = Field(_DEFAULT.reassociate, description="Allow floating-point sums to be reordered.")
    library: Annotated[_Word | _Words, _either("a name, or a list of names")] = Field(
        [], description="Of /v1/libraries: their calls are candidates too. It needs `reassociate`."
    )
    reorder_instructions: bool = Field(
        _DEFAULT.reorder_instructions,
        description="Also time each winner with its instructions reordered, and keep the file's assembly.",
    )
    to: _Word | None = Field(
        None,
        description=f"Port the loops: {', '.join(KINDS)}. By default, the target's kind unless that is cpu.",
    )

    def submission(self) -> Submission:
        # First, or `Options` would answer a `build` by asking for a `run`.
        refuse_commands(self.build, self.run)
        options = self.model_dump(exclude=_NOT_OPTIONS)
        names = [self.library] if isinstance(self.library, str) else self.library
        options["library"] = list(dict.fromkeys(names))
        files: dict[str, Content] = {
            name: content if isinstance(content, str) else BlobName(content.blob)
            for name, content in self.files.items()
        }
        if self.target is not None and self.targets is not None:
            raise InputError("give either 'target' or 'targets'")
        only = LOCAL if self.target is None else self.target
        target = only if self.targets is None else tuple(self.targets)
        source, chosen = self._source(), records.from_json(Options, options)
        return Submission(self.name, source, files, chosen, target, self.inputs_blob, self.fresh)

    def _source(self) -> Content:
        if self.source is not None and self.source_blob is None:
            return self.source
        if self.source_blob is not None and self.source is None:
            return BlobName(self.source_blob)
        raise InputError("give either 'source' or 'source_blob'")
