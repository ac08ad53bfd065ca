"""A neuro-mimetic predictive-coding simulator."""

from pcsim.errors import DataError, Error, InputError, ModelError, NumericalError

__all__ = ["DataError", "Error", "InputError", "ModelError", "NumericalError"]
