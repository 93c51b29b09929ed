"""Joins the stores of a pixel's channels, or of a struct's fields, into stores of whole vectors."""

from loopwright.backends.c.lanes.shuffles import interleaved_store
from loopwright.backends.c.lanes.strides import find_stride, interleaved_stores
from loopwright.backends.c.lanes.values import Values, bare
from loopwright.ir import typed_code as ir


class Interleaving:
    def __init__(self, values: Values) -> None:
        self._values, code = values, values.code
        free = code.apart and not code.tail and not code.stores
        groups = interleaved_stores(code.body, values.stride) if free else ()
        self._groups = {id(store): group for group in groups for store in group}
        self._waiting: dict[int, str] = {}  # the variable that has each store's value

    def takes(self, store: ir.Assign) -> bool:
        return id(store) in self._groups

    def store(self, store: ir.Assign) -> None:
        """Keeps the value until all of its group are known."""
        values, group, target = self._values, self._groups[id(store)], store.target
        text = values.vector(store.value, None)
        name = self._waiting[id(store)] = values.declare("channel", target.type, kept=True) + values.each
        values.lines.append(f"{name} = {bare(text)};")
        if all(id(each) in self._waiting for each in group):
            stride = find_stride(target, values.stride) if isinstance(target, ir.Lvalue) else None
            assert stride is not None
            parts = (f"{self._waiting[id(e)]}, &{values.shared.expression(e.target)}" for e in group)
            macro = interleaved_store(values.types, target.type, len(group))
            values.lines.append(f"{macro}({values.distance(stride)}, {', '.join(parts)});")
