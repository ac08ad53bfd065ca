"""Engines, which step any circuit. Each has a machine, made from (circuit, groups of probes, rule).

`run(inputs)` presents each row of the inputs in turn, calling the rule, and carries on from the last run. Stretch by
stretch, it yields their slice and each group's (presentation, step, unit). `read(port)` gives a port's values.
"""

from typing import Any

from pcsim.circuit.network import Circuit
from pcsim.engines.copies import CopiesMachine
from pcsim.engines.native import NativeMachine
from pcsim.engines.rows import RowMachine

ENGINES = ("native", "brian2")


def _native(circuit: Circuit, *more: Any) -> NativeMachine:
    return (RowMachine if circuit.in_rows else CopiesMachine if circuit.copies > 1 else NativeMachine)(circuit, *more)


def machine_for(engine: str) -> Any:
    if engine == "native":
        return _native
    from pcsim.engines.brian_machine import BrianMachine

    return BrianMachine
