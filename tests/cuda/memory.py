"""Make a card nearly full. As a program, it tries that on the real CuPy's pool, over the mock runtime."""

import gc
import os


def leave_free(cupy, spare):
    """Hold the result for as long as only `spare` bytes are to be free.

    A limit is not enough: the pool keeps a split block while any part is in use, and hands out the rest.
    """
    gc.collect()
    pool, held = cupy.get_default_memory_pool(), []
    pool.free_all_blocks()
    pool.set_limit(size=max(1, pool.total_bytes()))
    size = pool.total_bytes() - pool.used_bytes()
    while size >= 1 << 16:
        try:
            held.append(cupy.empty(size, "uint8"))
        except MemoryError:
            size //= 2
    pool.set_limit(size=pool.total_bytes() + spare)
    return held


if __name__ == "__main__":
    from tests.cuda.mock_runtime import mock_the_card

    mock_the_card()
    import cupy

    cupy.empty(200 << 20, "uint8")  # as an earlier test may have done
    small = cupy.empty(1000, "uint8")  # which splits that block
    held = leave_free(cupy, 10 << 20)
    for megabytes in (5, 20):
        try:
            cupy.empty(megabytes << 20, "uint8")
            print(megabytes, "fits", flush=True)
        except MemoryError:
            print(megabytes, "does not", flush=True)
    os._exit(0)  # CuPy would call the mock while Python takes it apart
