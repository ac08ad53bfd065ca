"""Saving what a running object knows, and handing it to the same object or to another of its kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

State = tuple[list[Any], list[Any]]


class Stateful:
    """`carried` names the attributes that outlast a block of samples. It may replace them, or change their entries."""

    carried: tuple[str, ...] = ()

    def parts(self) -> Sequence["Stateful"]:
        return ()

    def state(self) -> State:
        return [_copied(getattr(self, name, None)) for name in self.carried], [part.state() for part in self.parts()]

    def resume(self, state: State) -> None:
        vars(self).update(zip(self.carried, map(_copied, state[0])))
        for part, saved in zip(self.parts(), state[1]):
            part.resume(saved)


def _copied(value: Any) -> Any:
    return value.copy("K") if isinstance(value, np.ndarray) else value
