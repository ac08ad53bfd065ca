"""Engines, which step any circuit. Each has a machine, made from (circuit, groups of probes, rule).

`run(inputs)` presents each row of the inputs in turn, calling the rule, and carries on from the last run. Stretch by
stretch, it yields their slice and each group's (presentation, step, unit). `read(port)` gives a port's values.
"""

from typing import Any

from pcsim.engines.native import NativeMachine

ENGINES = ("native", "brian2")


def machine_for(engine: str) -> Any:
    if engine == "native":
        return NativeMachine
    from pcsim.engines.brian_machine import BrianMachine

    return BrianMachine
