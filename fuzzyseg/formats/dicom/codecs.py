"""A pydicom plugin for the kinds of JPEG that hospital archives use and Pillow lacks, decoded by imagecodecs."""

from __future__ import annotations

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

_CODECS = {
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
    uid.HTJ2KLossless: "jpeg2k_decode",
    uid.HTJ2KLosslessRPCL: "jpeg2k_decode",
    uid.HTJ2K: "jpeg2k_decode",
}


def register() -> None:
    for syntax in _CODECS:
        get_decoder(syntax).add_plugin("fuzzyseg", (__name__, decode_frame.__name__))


def is_available(syntax: str) -> bool:
    return syntax in _CODECS


def decode_frame(data: bytes, runner: Any) -> bytes:
    codec, options = _CODECS[runner.transfer_syntax], {}
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
        if codec == "jpeg8_decode":
            options = {"colorspace": "RGB", "outcolorspace": "RGB"}  # pydicom converts YCbCr itself
    if not data.rstrip(b"\0\xff").endswith(b"\xff\xd9"):
        raise ValueError("the frame has no end marker")
    pixels = getattr(imagecodecs, codec)(data, **options)
    return pixels.astype(f"<u{runner.bits_allocated // 8}", copy=False).tobytes()
