"""What a T1 document means: a kernel, its space, its arguments, and how each setting is launched."""

import hashlib
import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from loopwright.errors import InputError
from loopwright.user_kernels import t1
from loopwright.user_kernels.arguments import Data, element_type, read_data
from loopwright.user_kernels.expressions import MAX_VALUES, Expression
from loopwright.user_kernels.files import MAX_BYTES, SpecFolder
from loopwright.user_kernels.space import Parameter, Setting, Space, Value

MAX_SPEC_BYTES = 1 << 20
_BLOCK = {"block_size_x": 256, "block_size_y": 1, "block_size_z": 1}  # Kernel Tuner's, where none is tuned
_GRID = ("grid_size_x", "grid_size_y", "grid_size_z")


@dataclass(frozen=True, slots=True)
class Argument:
    name: str
    memory: str  # Scalar, Vector, Local or Symbol
    data: Data | None  # None for local memory
    local_size: tuple[Expression, int] | None  # its elements, and the bytes of one
    access: str
    constant: bool  # a vector that is also copied to the `__constant__` array of its name


@dataclass(frozen=True, slots=True)
class Launch:
    threads: tuple[int, ...]  # in the whole grid
    group: tuple[int, ...]
    shared_bytes: int
    local_bytes: tuple[int, ...]  # of each argument in local memory

    @property
    def groups(self) -> tuple[int, ...]:
        return tuple(-(-whole // each) for whole, each in zip(self.threads, self.group, strict=True))


class Spec:
    def __init__(self, text: bytes, folder: SpecFolder) -> None:
        self.text, self.files_read, document = text, folder.files_read, t1.parse(text)
        kernel = self._kernel = document.kernel_specification
        self.language, self.name, self.device = kernel.language, kernel.kernel_name, kernel.device
        self.budget = {each.type: each.budget_value for each in document.budget}
        self.notes: list[str] = []
        self._read_space(document.configuration_space)
        self._read_launch()
        self._read_arguments(folder)
        self.options = _words(kernel.compiler_options)
        named = zip(["", *self.options], self.options, strict=False)
        includes = [word.removeprefix("-I") for last, word in named if last == "-I" or word.startswith("-I")]
        self.file = os.path.normpath(kernel.kernel_file)
        self.sources = folder.sources(kernel.kernel_file, includes)

    def _read_space(self, given: t1.ConfigurationSpace) -> None:
        parameters = [_parameter(each) for each in given.tuning_parameters]
        names = [each.name for each in parameters]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two parameters are named {repeated[0]}")
        conditions = [
            Expression(each.expression, f"Conditions[{at}]", names)
            for at, each in enumerate(given.conditions)
        ]
        self.space = Space(parameters, conditions)
        wanted = []
        for parameter, stated in zip(parameters, given.tuning_parameters, strict=True):
            default = (
                stated.default[0] if isinstance(stated.default, list) and stated.default else stated.default
            )
            if default is not None and default not in parameter.values:
                first = parameter.values[0]
                self.notes.append(
                    f"The Default of {parameter.name} is not among its values, so {first} is used."
                )
            wanted.append(parameter.values.index(default) if default in parameter.values else 0)
        self.default = self.space.nearest(tuple(wanted))
        if broken := self.space.broken(tuple(wanted)):
            self.notes.append(f"The default setting breaks `{broken}`, so a valid one near it stands in.")

    def _read_launch(self) -> None:
        """With a ProblemSize, Kernel Tuner ignores GlobalSize, and so its specs often have a wrong one."""
        kernel, names = self._kernel, [each.name for each in self.space.parameters]
        problem = [kernel.problem_size] if isinstance(kernel.problem_size, int) else kernel.problem_size or []
        self._implied = {name: size for name, size in _BLOCK.items() if problem and name not in names}
        self._problem = [Expression(each, "ProblemSize", names) for each in problem]
        known = self._known = [*names, *self._implied, *(["ProblemSize"] if problem else [])]
        self._group = [
            Expression(size, f"LocalSize.{axis.upper()}", known) for axis, size in kernel.local_size
        ]
        self._grid = [
            Expression(size, f"GlobalSize.{axis.upper()}", known) for axis, size in kernel.global_size
        ]
        divisors = {"X": kernel.grid_div_x, "Y": kernel.grid_div_y, "Z": kernel.grid_div_z}
        self._divisors = [[Expression(e, f"GridDiv{axis}", known) for e in divisors[axis]] for axis in "XYZ"]
        self._shared = Expression(kernel.shared_memory, "SharedMemory", known)

    def _read_arguments(self, folder: SpecFolder) -> None:
        kernel = self._kernel
        # An array serves every setting, so in its size a parameter stands for the list of its values.
        names = self._names(self.default)
        names |= {each.name: list(each.values) for each in self.space.parameters if each.values[1:]}
        self.arguments: list[Argument] = []
        for at, given in enumerate(kernel.arguments):
            place = f"Arguments[{at}]"
            dtype, lanes = element_type(given, place)
            size = None if given.size is None else Expression(given.size, f"{place}.Size", self._known)
            data, local_size = None, None
            if given.memory_type == "Symbol" and (self.language != "CUDA" or not given.name.isidentifier()):
                raise InputError(f"{place}: a Symbol is a CUDA variable, and needs that variable's Name")
            if given.memory_type == "Local":
                if size is None:
                    raise InputError(f"{place}: it needs a Size")
                local_size = size, dtype.itemsize * lanes
            elif given.memory_type == "Scalar":
                if given.fill_type == "Constant" and given.fill_value is None:
                    raise InputError(f"{place}: a Scalar needs a FillValue")
                data = read_data(given, place, dtype, lanes, at, folder.read)
            else:
                count = _array_size(size, names) * lanes if size else None
                data = read_data(given, place, dtype, count, at, folder.read)
            constant = given.mem_type == "Constant" and given.name.isidentifier()
            name = given.name or f"argument {at}"
            self.arguments.append(
                Argument(name, given.memory_type, data, local_size, given.access_type, constant)
            )
        self.argument_bytes = sum(a.data.count * a.data.dtype.itemsize for a in self.arguments if a.data)
        if self.argument_bytes > MAX_BYTES:
            raise InputError(f"the arguments take more than {MAX_BYTES >> 30} GiB; tune on a smaller problem")

        vectors = {at: each for at, each in enumerate(kernel.arguments) if each.memory_type == "Vector"}
        self.references: dict[int, tuple[Data, t1.Reference]] = {}
        for number, reference in enumerate(kernel.reference_arguments):
            place = f"ReferenceArguments[{number}]"
            target = next((at for at, each in vectors.items() if each.name == reference.target_name), None)
            if target is None or (like := self.arguments[target].data) is None:
                raise InputError(f"{place}: no Vector argument is named {reference.target_name}")
            data = read_data(reference, place, like.dtype, like.count, target, folder.read)
            self.references[target] = data, reference
        marked = {*self.references, *(at for at, each in vectors.items() if each.output)}
        self.outputs = sorted(marked) or [
            at for at, each in vectors.items() if each.access_type != "ReadOnly"
        ]

    @cached_property
    def kernel_digest(self) -> str:
        """A hash that is the same for all runs of this code, whatever their sizes and devices."""
        return _digest(self.language, self.name, self.options, sorted(self.sources.values()))

    @cached_property
    def problem_digest(self) -> str:
        fixed = [each for each in self.space.parameters if not each.values[1:]]
        files = [_digest(each.data.content) for each in self.arguments if each.data and each.data.content]
        default = self.space.label(self.default)
        return _digest(self._kernel.model_dump(exclude={"device", "kernel_file"}), fixed, files, default)

    @property
    def most_settings(self) -> float:
        """The number of settings that the spec's Budget allows a search to measure."""
        most = self.budget.get("ConfigurationCount", math.inf)
        if share := self.budget.get("ConfigurationFraction"):
            most = min(most, share * (len(self.space.listed or ()) or self.space.combinations))
        return max(most, 1)

    def _names(self, setting: Setting) -> dict[str, object]:
        names: dict[str, object] = {**self._implied, **self.space.values(setting)}
        return names | {"ProblemSize": [each.count(names) for each in self._problem]}

    def group(self, setting: Setting) -> list[int]:
        names = self._names(setting)
        return [each.count(names) for each in self._group]

    def launch(self, setting: Setting) -> Launch:
        """Raises `Undefined` where a size of this setting is not a positive whole number."""
        names, group = self._names(setting), self.group(setting)
        if self._problem:
            problem = [*(each.count(names) for each in self._problem), 1, 1]
            covered = [math.prod(each.count(names) for each in divisors) for divisors in self._divisors]
            steps = [covered[axis] if self._divisors[axis] else group[axis] for axis in range(3)]
            threads = [-(-problem[axis] // steps[axis]) * group[axis] for axis in range(3)]
        else:
            threads = [each.count(names) for each in self._grid]
            if (self._kernel.global_size_type or self.language) == "CUDA":
                threads = [groups * each for groups, each in zip(threads, group, strict=True)]
        sizes = [each.local_size for each in self.arguments if each.local_size]
        local_bytes = tuple(size.count(names) * element for size, element in sizes)
        return Launch(tuple(threads), tuple(group), self._shared.count(names, least=0), local_bytes)

    def macros(self, setting: Setting) -> dict[str, Value]:
        """The parameters, and those of Kernel Tuner's own macros that the source mentions."""
        implied: dict[str, Value] = {}
        if self._problem:
            implied = {**self._implied, **dict(zip(_GRID, self.launch(setting).groups, strict=True))}
            implied["kernel_tuner"] = 1
        text = b"".join(self.sources.values())
        mentioned = {name: value for name, value in implied.items() if name.encode() in text}
        return mentioned | self.space.values(setting)

    def header(self, setting: Setting) -> str:
        """The text that goes before the kernel's source. nvcc expands no macro in `#pragma unroll`."""
        return "".join(
            f"constexpr int {name} = {value};\n"
            if self.language == "CUDA" and "loop_unroll_factor" in name
            else f"#define {name} {value}\n"
            for name, value in self.macros(setting).items()
        )

    def flags(self, setting: Setting) -> str:
        return shlex.join(f"-D{name}={value}" for name, value in self.macros(setting).items())


def load(path: Path) -> Spec:
    try:
        with path.open("rb") as file:
            if len(text := file.read(MAX_SPEC_BYTES + 1)) > MAX_SPEC_BYTES:
                raise InputError(f"a spec may have at most {MAX_SPEC_BYTES >> 20} MiB")
        return Spec(text, SpecFolder(path.parent))
    except InputError as error:
        raise InputError(error.cause, str(path)) from None


def _digest(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()[:12]


def _words(options: Sequence[str]) -> list[str]:
    try:
        return [word for option in options for word in shlex.split(option)]
    except ValueError as error:
        raise InputError(f"CompilerOptions: {error}") from None


def _array_size(size: Expression, names: dict[str, object]) -> int:
    try:
        return size.count(names)
    except InputError as error:
        tuned = [name for name in size.names if name != "ProblemSize" and isinstance(names[name], list)]
        advice = f"; one array serves every setting, so write max({tuned[0]})" if tuned else ""
        raise InputError(error.cause + advice) from None


def _parameter(given: t1.Parameter) -> Parameter:
    place = f"the Values of {given.name}"
    values = Expression(given.values, place)({}) if isinstance(given.values, str) else given.values
    if not isinstance(values, list) or not 0 < len(values) <= MAX_VALUES:
        raise InputError(f"{place} must be a list of 1 to {MAX_VALUES:,} values, such as [1, 2, 4]")
    checked: list[Value] = []
    for value in values:
        if given.type == "string" and isinstance(value, str) and value.isprintable() and value[-1:] != "\\":
            checked.append(value)
        elif given.type == "string" or not isinstance(value, int | float) or not abs(value) < 1e300:
            raise InputError(f"{place}: {value!r:.40} is not of type {given.type}")
        elif given.type == "float":
            checked.append(float(value))
        elif (
            value != int(value) or (given.type != "int" and value < 0) or (given.type == "bool" and value > 1)
        ):
            raise InputError(f"{place}: {value!r} is not of type {given.type}")
        else:
            checked.append(int(value))
    return Parameter(given.name, tuple(dict.fromkeys(checked)))
