"""Keeping BLAS to one thread.

Our matrices are small, and our own threads already fill the cores. On a busy machine BLAS's
threads wait on each other, and the same work takes ten times as long.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# Finding the libraries takes longer than many of the calls that are limited.
_libraries = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _libraries().limit(limits=1, user_api="blas"):
        yield
