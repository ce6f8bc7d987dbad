"""Files to `Image` and back. Names load on first use, and a format's libraries when it is first met."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fuzzyseg.formats.kinds import (
    IMAGE_SUFFIXES,
    check_chunked_output,
    check_output,
    is_dicom_series,
    is_image_folder,
    looks_like_image,
    stem,
    suffix_of,
)
from fuzzyseg.formats.staging import atomic, discard_unfinished

if TYPE_CHECKING:
    from fuzzyseg.formats.image import Image
    from fuzzyseg.formats.label_maps import open_labels, open_mask, read_labels, read_mask, read_memberships
    from fuzzyseg.formats.reading import default_copy_suffix, default_label_suffix, open_image, read_image
    from fuzzyseg.formats.stored import StoredImage
    from fuzzyseg.formats.writing import ChunkWriter, check_writable, create_output, write

__all__ = [
    "IMAGE_SUFFIXES",
    "ChunkWriter",
    "Image",
    "StoredImage",
    "atomic",
    "check_chunked_output",
    "check_output",
    "check_writable",
    "create_output",
    "default_copy_suffix",
    "default_label_suffix",
    "discard_unfinished",
    "is_dicom_series",
    "is_image_folder",
    "looks_like_image",
    "open_image",
    "open_labels",
    "open_mask",
    "read_image",
    "read_labels",
    "read_mask",
    "read_memberships",
    "stem",
    "suffix_of",
    "write",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in ("reading", "writing", "label_maps"):
            module = import_module(f"{__name__}.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
