"""The examples that the form offers."""

from importlib.resources import files

TITLES = {
    "product": "Matrix product",
    "blur": "Image blur",
    "heat": "Heat stencil",
    "moments": "Bare loop",
    "refused": "Loops that are refused",
}


def source_of(name: str) -> str:
    return (files(__package__) / f"{name}.c").read_text()
