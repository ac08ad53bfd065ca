"""Lesions and changes of precision, done to any plan. `pcsim.lab` has the calls that describe them."""
