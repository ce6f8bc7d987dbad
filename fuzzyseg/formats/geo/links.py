"""The files that GDAL opens on behalf of another. It would fetch a URL as readily as it opens a path."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from fuzzyseg.errors import InputError
from fuzzyseg.formats import kinds

_NOT_A_PATH = re.compile(
    r"/vsi|\w\w+:|.*<", re.DOTALL
)  # GDAL's file systems, URLs, drivers' prefixes and XML
_SOURCE_KINDS = ("tiff", "png", "jpeg", "jpeg2000", "bmp", "gif", "webp", "pnm", "envi", "vrt")
_LINKS = ("sourcefilename", "sourcedataset", "dempath")


def linked_files(path: Path) -> list[Path]:
    """A raster and every file that it refers to, which must all be local."""
    rasters: dict[Path, Path] = {}
    others, waiting = [], [path]
    while waiting:
        file = waiting.pop()
        if rasters.setdefault(file.resolve(), file) is not file:
            continue
        kind = kinds.kind_of_file(file)
        if kind not in _SOURCE_KINDS:
            cause = "is not a TIFF, PNG, JPEG, ENVI or VRT file" if file.exists() else "does not exist"
            raise InputError(
                f"it refers to {file}, which {cause}; mend that, or convert it with gdal_translate"
            )
        others += [*kinds.side_cars(file), *(kinds.envi_pair(file) if kind == "envi" else ())]
        waiting += filter(
            os.path.exists, (Path(f"{file}.msk"), Path(f"{file}.ovr"))
        )  # any driver may open these
        for link, is_raster in _sources(file) if kind == "vrt" else ():
            (waiting if is_raster else others).append(link)
    return [*rasters.values(), *others]


def _sources(vrt: Path) -> Iterator[tuple[Path, bool]]:
    """Each file that a VRT names, and whether it is a raster rather than raw samples."""
    for parent in ElementTree.parse(vrt).iter():
        # GDAL ignores case, and takes an attribute for an element.
        links: list[tuple[str, str, dict]] = [(name, text, {}) for name, text in parent.items()]
        links += [(child.tag, child.text or "", child.attrib) for child in parent]
        for tag, name, attributes in links:
            if tag.rpartition("}")[2].lower() not in _LINKS:
                continue
            if _NOT_A_PATH.match(name := name.strip()):
                raise InputError(
                    f"it refers to {name[:80]!r}, which is not a local file; download or convert that"
                )
            is_relative = {key.lower(): value for key, value in attributes.items()}.get(
                "relativetovrt"
            ) == "1"
            folder = vrt.resolve().parent if is_relative else Path.cwd()
            yield folder / name, parent.get("subClass") != "VRTRawRasterBand"
