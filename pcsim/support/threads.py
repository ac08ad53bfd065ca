"""Running linear algebra on one thread, where more only get in each other's way."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that its threads are limited too)
from threadpoolctl import ThreadpoolController

_ONE_AT_A_TIME = threading.RLock()  # the limit belongs to the whole process
_pools = cache(ThreadpoolController)


@contextmanager
def one_thread() -> Iterator[None]:
    with _ONE_AT_A_TIME, _pools().limit(limits=1):
        yield
