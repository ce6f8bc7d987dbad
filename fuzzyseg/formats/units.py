"""Length units: one short name for each, the spellings that OME uses, and print resolutions."""

_MILLIMETRES_PER_UNIT = {2: 25.4, 3: 10.0}  # by TIFF's codes
_COARSEST_MILLIMETRES = 1  # PNG stores whole pixels per metre, too few digits for larger ones
_PLACEHOLDER_DPI = (0, 1, 72, 96)  # written by programs that do not know the real size

_OME_NAMES = {  # short name: (OME-TIFF, OME-Zarr, millimetres)
    "pm": ("pm", "picometer", 1e-9),
    "nm": ("nm", "nanometer", 1e-6),
    "um": ("µm", "micrometer", 1e-3),
    "mm": ("mm", "millimeter", 1.0),
    "cm": ("cm", "centimeter", 10.0),
    "m": ("m", "meter", 1e3),
    "km": ("km", "kilometer", 1e6),
    "in": ("in", "inch", 25.4),
    "ft": ("ft", "foot", 304.8),
    "angstrom": ("Å", "angstrom", 1e-7),
}
NAMES = tuple(_OME_NAMES)
_SHORT_NAMES = {
    spelling.lower(): short for short, names in _OME_NAMES.items() for spelling in (short, *names[:2])
} | {"micron": "um", "microns": "um", "\u03bcm": "um", "\\u00b5m": "um", "\\u00c5": "angstrom"}


def short_name(unit: object) -> str | None:
    """None for anything that is not a known unit of length, such as "pixel"."""
    return _SHORT_NAMES.get(str(unit).strip().lower())


def ome_tiff_name(unit: str) -> str:
    return _OME_NAMES[unit][0]


def ome_zarr_name(unit: str) -> str:
    return _OME_NAMES[unit][1]


def converted(length: float, unit: str | None, to: str | None) -> float:
    if unit is None or to is None or unit == to:
        return length
    return length * _OME_NAMES[unit][2] / _OME_NAMES[to][2]


def dots_per_inch(resolution: tuple[float, float, int] | None) -> tuple[float, float] | None:
    x, y, unit = resolution or (0, 0, 1)
    scale = 25.4 / _MILLIMETRES_PER_UNIT[unit] if unit in _MILLIMETRES_PER_UNIT else 0
    return (x * scale, y * scale) if min(x, y) * scale > 0 else None


def resolution_of(spacing: tuple[float, ...] | None, unit: str | None) -> tuple[float, float, int] | None:
    """In pixels per centimetre, for formats that hold no other pixel size."""
    if spacing is None or unit is None:
        return None
    y, x = (converted(step, unit, "mm") for step in spacing[1:])
    return (10 / x, 10 / y, 3) if max(y, x) <= _COARSEST_MILLIMETRES else None


def print_spacing(resolution: tuple[float, float, int] | None) -> tuple[float, float, float] | None:
    """The (z, y, x) spacing of a scan in millimetres."""
    dpi = dots_per_inch(resolution)
    if resolution is None or dpi is None or resolution[0] == 1 or round(dpi[0]) in _PLACEHOLDER_DPI:
        return None
    return 1.0, 25.4 / dpi[1], 25.4 / dpi[0]
