"""How a kernel's arguments reach its machine code: as a row of 64-bit words, which `jit` reads back."""

from __future__ import annotations

import ctypes
import struct

import numpy as np

DATA_OFFSET, SHAPE_OFFSET = object.__basicsize__, object.__basicsize__ + 16
"""Where an array object keeps those two pointers, as NumPy's C interface publishes it. Machine code reads them
from there, because asking for them in Python would double the cost of a launch."""

_C_AND_ALIGNED, _WRITABLE = 0x101, 0x400  # numpy's flag bits


def _check_array_layout() -> None:
    def word(address: int) -> int:
        return ctypes.c_int64.from_address(address).value

    probe = np.empty((3, 5))[1:]
    if word(id(probe) + DATA_OFFSET) != probe.ctypes.data or word(word(id(probe) + SHAPE_OFFSET) + 8) != 5:
        raise ImportError("fuzzyseg needs a 64-bit CPython whose arrays are laid out as in NumPy 2")


_check_array_layout()


def lay_out(args: tuple, words: list[int]) -> tuple:
    """Append the words for `args`: an array object's address, a number's bits, and nothing for None.

    Returns their signature, which is all that the compiled code depends on: the tuple's class, then for
    each member `int`, `float`, None, an array's (dtype, ndim, is writable), or another signature.
    """
    signature: list[object] = [type(args)]
    for argument in args:
        if isinstance(argument, np.ndarray):
            flags, dtype = argument.flags.num, argument.dtype
            if flags & _C_AND_ALIGNED != _C_AND_ALIGNED or not dtype.isnative:
                raise TypeError("kernels take C-contiguous, aligned arrays in native byte order")
            words.append(id(argument))
            signature.append((dtype, argument.ndim, flags & _WRITABLE != 0))
        elif type(argument) is int or type(argument) is np.int64:
            words.append(int(argument))
            signature.append(int)
        elif isinstance(argument, tuple):
            signature.append(lay_out(argument, words))
        elif isinstance(argument, float):
            words += struct.unpack("q", struct.pack("d", argument))
            signature.append(float)
        elif argument is None:
            signature.append(None)
        else:
            raise TypeError(
                f"kernels take arrays, tuples, int, float and None, not {type(argument).__name__}"
            )
    return tuple(signature)
