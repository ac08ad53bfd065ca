"""A unit's expressions in Brian2's syntax."""

from pcsim.circuit.units import Unit
from pcsim.model.algebra import ONE, Sum

# Every other operation has the same name in Brian2.
_SPELLING = {
    "multiply": "{a} * {b}",
    "divide": "{a} / {b}",
    "power": "{a} ** {b}",
    "mod": "{a} - {b} * floor({a} / {b})",
    "min": "clip({a}, -inf, {b})",
    "max": "clip({a}, {b}, inf)",
    "atan2": "arctan({a} / ({b} + 1e-300)) + pi * int({b} < 0) * (1 - 2 * int({a} < 0))",
    "asin": "arcsin({a})",
    "acos": "arccos({a})",
    "atan": "arctan({a})",
    "sigmoid": "1 / (1 + exp(-{a}))",
    "softplus": "clip({a}, 0, inf) + log1p(exp(-abs({a})))",
    "step": "int({a} > 0)",
}


def as_text(unit: Unit, value: Sum) -> str:
    def operand(side: Sum) -> str:
        text = as_text(unit, side)
        return text if text.isidentifier() else f"({text})"

    terms = []
    for register, weight in value.terms.items():
        if node := unit.graph.nodes[register]:
            spelling = _SPELLING.get(node.operation, node.operation + "({a})")
            factor = "(" + spelling.format(a=operand(node.a), b=operand(node.b)) + ")"
        else:
            factor = "" if register == ONE else unit.names[register]
        size = "" if factor and abs(weight) == 1 else repr(float(abs(weight)))
        terms.append(("- " if weight < 0 else "+ ") + " * ".join(filter(None, (size, factor))))
    return " ".join(terms).removeprefix("+ ") or "0.0"
