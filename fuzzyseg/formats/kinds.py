"""The formats: how each is recognised by content, and which names ask for it. Imports no numpy."""

from __future__ import annotations

import os
import re
from importlib import import_module
from pathlib import Path
from types import ModuleType

from fuzzyseg.errors import InputError, UsageError

HEAD_LENGTH = 348

# DICOM is first because its preamble may imitate another format.
_SIGNATURES = {
    "dicom": rb".{128}DICM",
    "png": rb"\x89PNG\r\n\x1a\n",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "jpeg": rb"\xff\xd8\xff",
    "bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "pnm": rb"P[1-6]\s+[\d#]",
    "jpeg2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "vrt": rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<VRTDataset",
    "npy": rb"\x93NUMPY",
    "nifti": rb"\x1f\x8b|\x5c\x01\0\0|\0\0\x01\x5c|....n\+2\0",
    "bare dicom": rb"[\x02\x08]\0[\0-\x16]\0(UL|CS|OB|UI|DA|.\0\0\0)",
}
_UNSUPPORTED = {
    rb"%PDF": "a PDF document",
    rb"PK\x03\x04": "a ZIP or .npz archive",
    rb"....ftyp": "a HEIC, AVIF or video file",
    rb"\x89HDF": "an HDF5 file",
    rb"version https://git-lfs": "a Git LFS pointer",
    rb"[\t\n\r -~]+\Z": "text",
}
_MODULES = {
    **dict.fromkeys(("jpeg", "bmp", "gif", "webp"), "pictures"),
    "png": "pictures.png",
    "pnm": "pictures.pnm",
    **dict.fromkeys(("vrt", "envi", "jpeg2000"), "geo"),
    "zarr": "zarr_store",
}
_ENVI_SUFFIXES = ("", ".img", ".dat", ".raw", ".bin", ".bsq", ".bil", ".bip", ".envi")

KIND_OF_SUFFIX = {
    ".png": "png",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".ome.tif": "tiff",
    ".ome.tiff": "tiff",
    ".btf": "tiff",
    ".nii": "nifti",
    ".nii.gz": "nifti",
    ".npy": "npy",
    ".zarr": "zarr",
    ".ome.zarr": "zarr",
    ".bmp": "bmp",
    ".pgm": "pnm",
    ".ppm": "pnm",
    ".pnm": "pnm",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".webp": "webp",
}
IMAGE_SUFFIXES = (*KIND_OF_SUFFIX, ".gif", ".pbm", ".jp2", ".j2k", ".vrt", ".dcm", ".dicom", ".ima")
ARRAY_KINDS = ("tiff", "nifti", "npy", "zarr")  # these hold any shape and sample type
#: The names of the pictures that a slide scanner stores beside its scan.
SLIDE_ACCESSORY = re.compile(r"(label|macro|thumbnail|map)( image)?", re.IGNORECASE)

_OUTPUT_KINDS = {
    "labels": ("png", *ARRAY_KINDS, "bmp", "pnm"),
    "binary": ("png", *ARRAY_KINDS, "bmp", "pnm"),
    "memberships": ARRAY_KINDS,
    "field": ARRAY_KINDS,
    "image": tuple(KIND_OF_SUFFIX.values()),
    "overlay": tuple(KIND_OF_SUFFIX.values()),
}


def module_for(kind: str) -> ModuleType:
    """The module that reads and writes a format; its libraries load only now."""
    return import_module(f"fuzzyseg.formats.{_MODULES.get(kind, kind)}")


def kind_of(head: bytes) -> str | None:
    """The format of a file that starts with `head`."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind.removeprefix("bare ")
    return None


def unknown_content(head: bytes) -> InputError:
    if not head:
        return InputError("the file is empty; copy or export it again")
    found = next((name for start, name in _UNSUPPORTED.items() if re.match(start, head, re.DOTALL)), None)
    return InputError(
        f"not an image in a supported format{f' (it is {found})' if found else ''}; "
        "use PNG, TIFF, JPEG, BMP, GIF, WebP, PNM, JPEG 2000, NIfTI, DICOM, ENVI, VRT, .npy or Zarr"
    )


def kind_of_file(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            kind = kind_of(file.read(HEAD_LENGTH))
        # ENVI's samples are raw, so they may start like anything. A picture may have such a header too.
        return "envi" if (kind is None or suffix_of(path) not in IMAGE_SUFFIXES) and envi_pair(path) else kind
    except OSError:
        return None


def envi_pair(path: Path) -> tuple[Path, ...]:
    """The data file and the header of an ENVI raster, given either; empty if it is neither."""
    if path.suffix.lower() == ".hdr":
        pairs = [(Path(f"{path.with_suffix('')}{end}"), path) for end in _ENVI_SUFFIXES]
    else:
        starts = [path, path.with_suffix("")] if path.suffix.lower() in _ENVI_SUFFIXES else [path]
        pairs = [(path, Path(f"{start}{end}")) for start in starts for end in (".hdr", ".HDR")]
    for data, header in pairs:
        if os.path.isfile(header) and os.path.isfile(data) and header.read_bytes().startswith(b"ENVI"):  # noqa: PTH113
            return data, header
    return ()


def side_cars(source: Path | bytes) -> list[Path]:
    """The world file, metadata and mask that GDAL would find beside a picture."""
    if isinstance(source, bytes):
        return []
    end = source.suffix.lower()
    worlds = (f"{end[:2]}{end[-1:]}w", f"{end}w", ".wld") if end else ()
    paths = [source.with_suffix(spelling) for world in worlds for spelling in (world, world.upper())]
    paths += [Path(f"{source}.aux.xml"), Path(f"{source}.msk")]
    return list(filter(os.path.exists, paths))  # which, unlike Path's, takes a name that is too long


def suffix_of(path: Path | str) -> str:
    """The suffix in lower case, both parts of one like ".nii.gz"."""
    name = Path(path).name.lower()
    return max(filter(name.endswith, IMAGE_SUFFIXES), key=len, default=Path(name).suffix)


def stem(path: Path | str) -> str:
    """The name without its suffix. A number after a dot is no suffix: DICOM files are often named by UID."""
    path = Path(path)
    name = path.resolve().name if path.name in ("", "..") else path.name
    suffix = suffix_of(name)
    if not suffix or suffix[1:].isdigit() or (suffix not in IMAGE_SUFFIXES and path.is_dir()):
        return name
    return name[: -len(suffix)] or name


def looks_like_image(path: Path) -> bool:
    """Whether a file met in a folder is an input, by its suffix or else its content."""
    if path.name.startswith(".") or path.name.upper() == "DICOMDIR" or not path.is_file():
        return False
    suffix = suffix_of(path)
    if suffix in IMAGE_SUFFIXES:
        return True
    return suffix not in (".gz", ".tgz", ".ovr", ".msk", ".hdr") and kind_of_file(path) is not None


def is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def dicom_files(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.iterdir()) if suffix_of(path) not in KIND_OF_SUFFIX)
    files = (path for path in files if looks_like_image(path))
    return [path for path in files if suffix_of(path) in (".dcm", ".ima") or kind_of_file(path) == "dicom"]


def is_dicom_series(folder: Path) -> bool:
    """Whether a folder holds the slices of a volume, rather than unrelated images."""
    files = dicom_files(folder) if folder.is_dir() and not is_zarr(folder) else []
    return len(files) > 1 and module_for("dicom").are_slices(files)


def is_image_folder(folder: Path) -> bool:
    """Whether a folder is a single input: a Zarr store or a DICOM series."""
    return folder.is_dir() and (is_zarr(folder) or is_dicom_series(folder))


def output_kind(suffix: str, content: str) -> str:
    kind = KIND_OF_SUFFIX.get(suffix)
    if kind in _OUTPUT_KINDS[content]:
        return kind
    usual = ".tif, .nii.gz, .npy or .zarr"
    if kind is None:
        cause = f"cannot write {suffix} files" if suffix else "the name has no suffix to give its format"
    elif content in ("labels", "binary"):
        cause = f"{suffix} is a lossy format and would change the labels"
    else:
        cause = f"{suffix} cannot hold the floating-point {content}"
    raise UsageError(f"{cause}; use {'.png, ' if 'png' in _OUTPUT_KINDS[content] else ''}{usual}")


def check_chunked_output(path: Path | str) -> None:
    if KIND_OF_SUFFIX.get(suffix := suffix_of(path)) not in ARRAY_KINDS:
        raise InputError(f"{suffix} cannot be written in chunks; write .tif, .zarr, .npy or .nii instead")


def check_output(path: Path | str, content: str) -> None:
    """Raise UsageError unless the name asks for a format that can hold `content`."""
    try:
        output_kind(suffix_of(path), content)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
