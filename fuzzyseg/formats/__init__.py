"""Files to `Image` and back. A format's libraries load when it is first met."""

from fuzzyseg.formats.image import Image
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
from fuzzyseg.formats.label_maps import open_labels, open_mask, read_labels, read_mask, read_memberships
from fuzzyseg.formats.output import signature
from fuzzyseg.formats.reading import (
    default_copy_suffix,
    default_label_suffix,
    files_of,
    open_image,
    read_image,
)
from fuzzyseg.formats.reading.spacing import PixelSize, parse_spacing, with_spacing
from fuzzyseg.formats.reading.stack import slice_files
from fuzzyseg.formats.staging import atomic, discard_unfinished
from fuzzyseg.formats.stored import StoredImage
from fuzzyseg.formats.writing import ChunkWriter, check_writable, create_output, write
from fuzzyseg.formats.writing.missing import holds
from fuzzyseg.formats.writing.signatures import may_replace, provenance_of, signed_content

__all__ = [
    "IMAGE_SUFFIXES",
    "ChunkWriter",
    "Image",
    "PixelSize",
    "StoredImage",
    "atomic",
    "check_chunked_output",
    "check_output",
    "check_writable",
    "create_output",
    "default_copy_suffix",
    "default_label_suffix",
    "discard_unfinished",
    "files_of",
    "holds",
    "is_dicom_series",
    "is_image_folder",
    "looks_like_image",
    "may_replace",
    "open_image",
    "open_labels",
    "open_mask",
    "parse_spacing",
    "provenance_of",
    "read_image",
    "read_labels",
    "read_mask",
    "read_memberships",
    "signature",
    "signed_content",
    "slice_files",
    "stem",
    "suffix_of",
    "with_spacing",
    "write",
]
