"""How a kernel's arguments reach its machine code: as a row of 64-bit words, which `jit` reads back."""

from __future__ import annotations

import struct

import numpy as np

_C_AND_ALIGNED, _WRITABLE = 0x101, 0x400  # numpy's flag bits


def lay_out(args: tuple, words: list[int]) -> tuple:
    """Append the words for `args`: an array's address and shape, a number's bits, and nothing for None.

    Returns their signature, which is all that the compiled code depends on: the tuple's class, then for
    each member `int`, `float`, None, an array's (dtype, ndim, is writable), or another signature.
    """
    signature: list[object] = [type(args)]
    for argument in args:
        if isinstance(argument, np.ndarray):
            flags, dtype = argument.flags.num, argument.dtype
            if flags & _C_AND_ALIGNED != _C_AND_ALIGNED or not dtype.isnative:
                raise TypeError("kernels take C-contiguous, aligned arrays in native byte order")
            words += (argument.ctypes.data, *argument.shape)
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
