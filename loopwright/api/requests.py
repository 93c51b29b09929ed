"""The body of `POST /v1/jobs`."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from loopwright.errors import InputError
from loopwright.service.policy import refuse_commands
from loopwright.service.spec import options_from_json
from loopwright.service.submission import BlobName, Content, Submission
from loopwright.store.targets import LOCAL
from loopwright.tuning.request import Mode, Options, SpaceName

_DEFAULT = Options()
_EXAMPLE = """\
double a[512][512], b[512][512];
for (int i = 0; i < 512; i++)
  for (int j = 0; j < 512; j++)
    a[j][i] += b[j][i];
"""

_Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
_Word = Annotated[str, Field(max_length=1024)]
_Integer = Annotated[int, Field(ge=-(2**63), lt=2**64)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class BlobReference(_Body):
    blob: _Hash


class JobRequest(_Body):
    """C source, with the options of `loopwright tune` under the same names."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"source": _EXAMPLE, "mode": "dynamic"}]})

    source: str | None = Field(None, description="A file, a function, or a bare loop with its declarations.")
    source_blob: _Hash | None = Field(None, description="In place of `source`: an uploaded blob's hash.")
    name: _Word = Field("input.c", description="The source's name in messages and in the patch.")
    files: dict[_Word, str | BlobReference] = Field({}, description="Headers, by relative path.")
    target: _Word = LOCAL

    function: _Word | None = None
    line: int | None = Field(None, lt=2**31)
    include_dirs: list[_Word] = Field([], max_length=100)
    defines: list[_Word] = Field([], max_length=500)
    cc: _Word = _DEFAULT.cc
    cflags: str = Field(_DEFAULT.cflags, max_length=8192)
    args: dict[_Word, _Integer | float] = Field({}, max_length=500)
    build: str | None = Field(None, description="Refused: a server runs no commands.")
    run: str | None = Field(None, description="Refused: a server runs no commands.")
    mode: Mode = _DEFAULT.mode
    top_k: int = _DEFAULT.top_k
    threshold: float = _DEFAULT.threshold
    budget: float | None = Field(None, description="Seconds.")
    ranker: _Word = _DEFAULT.ranker
    space: SpaceName = _DEFAULT.space
    threads: int = _DEFAULT.threads
    reassociate: bool = _DEFAULT.reassociate

    def submission(self) -> Submission:
        # Before `Options` can ask for a `run` to go with a `build`.
        refuse_commands(self.build, self.run)
        options = self.model_dump(exclude={"source", "source_blob", "name", "files", "target"})
        files: dict[str, Content] = {
            name: content if isinstance(content, str) else BlobName(content.blob)
            for name, content in self.files.items()
        }
        return Submission(self.name, self._source(), files, options_from_json(options), self.target)

    def _source(self) -> Content:
        if self.source is not None and self.source_blob is None:
            return self.source
        if self.source_blob is not None and self.source is None:
            return BlobName(self.source_blob)
        raise InputError("give either 'source' or 'source_blob'")
