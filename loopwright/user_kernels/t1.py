"""The fields of a T1 document, with those that Kernel Tuner adds. Any other field is ignored."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError
from pydantic.alias_generators import to_pascal

from loopwright.errors import InputError

Language = Literal["OpenCL", "CUDA"]
Formula = int | str
_Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]*$")]


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal, frozen=True, allow_inf_nan=False)


class Parameter(_Part):
    name: _Identifier
    type: Literal["int", "uint", "float", "bool", "string"]
    values: str | list[JsonValue]
    default: JsonValue = None


class Condition(_Part):
    expression: str


class ConfigurationSpace(_Part):
    tuning_parameters: list[Parameter] = Field(min_length=1, max_length=200)
    conditions: list[Condition] = Field(default=[], max_length=1000)


class Fill(_Part):
    fill_type: Literal["Constant", "Random", "Generator", "Script", "BinaryRaw", "BinaryHDF"] = "Constant"
    fill_value: int | float | None = None
    data_source: str | None = None
    random_seed: int | None = Field(default=None, ge=0)


class Argument(Fill):
    name: _Line = ""
    type: str
    type_size: int | None = Field(default=None, gt=0, le=4096)
    size: Formula | None = None
    memory_type: Literal["Scalar", "Vector", "Local", "Symbol"]
    access_type: Literal["ReadOnly", "WriteOnly", "ReadWrite"] = "ReadWrite"
    mem_type: Literal["Constant", "Global"] = "Global"
    output: bool = False


class Reference(Fill):
    target_name: str
    validation_method: (
        Literal["AbsoluteDifference", "SideBySideComparison", "SideBySideRelativeComparison"] | None
    ) = None
    validation_threshold: float | None = Field(default=None, ge=0)


class Extent(_Part):
    x: Formula
    y: Formula = 1
    z: Formula = 1


class Device(_Part):
    platform_id: int | None = Field(default=None, ge=0)
    device_id: int | None = Field(default=None, ge=0)
    name: _Line = ""


class Kernel(_Part):
    language: Language
    kernel_name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_:]*(<[^\x00-\x1f]*>)?$")]
    kernel_file: _Line
    compiler_options: list[_Line] = []
    device: Device = Device()
    global_size_type: Language | None = None
    global_size: Extent
    local_size: Extent
    problem_size: Annotated[list[Formula], Field(min_length=1, max_length=3)] | int | None = None
    grid_div_x: list[Formula] = []
    grid_div_y: list[Formula] = []
    grid_div_z: list[Formula] = []
    shared_memory: Formula = 0
    arguments: list[Argument] = Field(default=[], max_length=256)
    reference_arguments: list[Reference] = []


class Budget(_Part):
    type: Literal["TuningDuration", "ConfigurationCount", "ConfigurationFraction"]
    budget_value: float = Field(gt=0)


class Document(_Part):
    configuration_space: ConfigurationSpace
    kernel_specification: Kernel
    budget: list[Budget] = []


def parse(text: bytes) -> Document:
    try:
        return Document.model_validate_json(text.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text; save it as UTF-8") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
        raise InputError(f"{place[1:] or 'it is not a T1 document'}: {first['msg']}") from None
