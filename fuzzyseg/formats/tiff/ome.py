"""OME-XML: an image's pixel size, and which of its planes lie in this file."""

from __future__ import annotations

from xml.etree import ElementTree


def pixels_of(xml: str, height: int, width: int, page: int) -> dict[str, str]:
    """The attributes of the Pixels element of an image of this size; of several, the one that lists this page."""
    size = str(height), str(width)
    elements = ElementTree.fromstring(xml).findall(".//{*}Pixels")
    elements.sort(key=lambda each: all(int(d.get("IFD", 0)) != page for d in each.iterfind("{*}TiffData")))
    return next((each.attrib for each in elements if (each.get("SizeY"), each.get("SizeX")) == size), {})


def own_part(xml: str, name: str) -> tuple[str, bool]:
    """The XML with only this file's planes, whatever it is called now, and whether it listed others."""
    root = ElementTree.fromstring(xml)
    names = {uuid.text: uuid.get("FileName") for uuid in root.iterfind(".//{*}TiffData/{*}UUID")}
    own = [key for key in names if key == root.get("UUID") or len(names) == 1]
    own = own or [key for key in names if names[key] == name]
    for pixels in root.iterfind(".//{*}Pixels"):
        planes = list(pixels)
        pixels[:] = [each for each in planes if each.findtext("{*}UUID") in (None, *own)]
        for each in pixels.iterfind("{*}TiffData"):
            del each[:]
    return ElementTree.tostring(root, "unicode"), len(names) > 1
