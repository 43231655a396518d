"""Follows views and in-place operators through a graph.

The trace is of contiguous tensors on one device. The trainer prefers channels last, and a GPU's
kernels choose other strides than a CPU's. So a view may have to be a copy, which is harmless unless
the model writes to one of the two and then reads the other.
"""

from ._graph import Call, Graph, Value

# Whether these copy depends on the strides.
RESHAPES = ("view", "view_as", "reshape", "reshape_as", "flatten", "ravel", "contiguous")


class Aliases:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.parents = {
            result: call.aliased for call in graph.calls if call.aliased for result in call.results
        }
        # This maps each value that owns its memory to the position of the last write to it.
        self.last_writes = {
            self.lineage(value)[-1]: position
            for position, call in enumerate(graph.calls)
            for value in call.written
        }

    def lineage(self, value: Value) -> list[Value]:
        """Returns the value, that of which it is a view, and so on to the owner of the memory."""
        found = [value]
        while found[-1] in self.parents:
            found.append(self.parents[found[-1]])
        return found

    def depends_on_strides(self, position: int) -> bool:
        call = self.graph.calls[position]
        name = call.operator.split("::")[1].split(".")[0]
        if name not in RESHAPES:
            return "stride" in name
        view = call.results[0]
        owner = self.lineage(view)[-1]
        if self.last_writes.get(owner, -1) < position:
            return False
        later = [value for other in self.graph.calls[position + 1 :] for value in other.inputs]
        lineages = map(self.lineage, later + self.graph.outputs)
        return owner.is_stored or any(each[-1] == owner and view not in each for each in lineages)


def written_tensors(graph: Graph) -> set[Value]:
    return {owner for owner in Aliases(graph).last_writes if owner.is_stored}


def allow_copy(call: Call) -> None:
    if call.operator == "aten::view":
        call.operator = "aten::reshape"
        call.arguments["shape"] = call.arguments.pop("size")
    elif call.operator == "aten::view_as":
        call.operator = "aten::reshape_as"


def free_strides(graph: Graph) -> bool:
    """Lets each view copy where that is harmless. Returns whether any strides will now do."""
    aliases = Aliases(graph)
    free = [call for at, call in enumerate(graph.calls) if not aliases.depends_on_strides(at)]
    for call in free:
        allow_copy(call)
    return len(free) == len(graph.calls)
