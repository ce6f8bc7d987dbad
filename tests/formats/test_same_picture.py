"""The same picture reads the same from every form that can hold it."""

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fuzzyseg.formats import read_image
from tests.formats.samples import noise, plane, save_dicom, save_geotiff, save_nifti, save_series

# How to store a picture so that an EXIF orientation shows it upright.
STORED_AS = {
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def pillow(name, mode=None, **options):
    return lambda path, a: PIL.Image.fromarray(a).convert(mode).save(path, name, **options)


def tiff(change=lambda a: a, **options):
    return lambda path, a: tifffile.imwrite(path, change(a), **options)


def indexed(name):
    def save(path, a):
        colours, indices = np.unique(
            np.broadcast_to(np.atleast_3d(a), (*a.shape[:2], 3)).reshape(-1, 3), axis=0, return_inverse=True
        )
        picture = PIL.Image.fromarray((len(colours) - 1 - indices).astype("u1").reshape(a.shape[:2]))
        picture.putpalette(colours[::-1].tobytes())
        picture.save(path, name)

    return save


def turned(name, orientation):
    def save(path, a):
        exif = PIL.Image.Exif()
        exif[274] = orientation
        PIL.Image.fromarray(STORED_AS[orientation](a)).save(path, name, exif=exif, lossless=True)

    return save


def npy(order):
    def save(path, a):
        with path.open("wb") as file:
            np.save(file, np.asarray(a, order=order))

    return save


def nifti(suffix):
    return lambda path, a: save_nifti(path.with_suffix(suffix), a.T).rename(path)


def pnm(path, a):
    header = f"P{5 if a.ndim == 2 else 6}\n# a comment\n{a.shape[1]} {a.shape[0]}\n{np.iinfo(a.dtype).max}\n"
    path.write_bytes(header.encode() + a.astype(a.dtype.newbyteorder(">")).tobytes())


ANY_DEPTH = {
    "png": lambda path, a: path.write_bytes(imagecodecs.png_encode(a)),
    "pnm": pnm,
    "tiff": tiff(),
    "big-endian BigTIFF": tiff(byteorder=">", bigtiff=True),
    "tiled": tiff(tile=(16, 16), compression="zstd"),
    "strips": tiff(rowsperstrip=2, compression="lzw", predictor=True),
    "ome": tiff(ome=True),
    "npy": npy("C"),
    "fortran npy": npy("F"),
    "zarr": lambda path, a: zarr.save_array(path, a),
}
EIGHT_BIT = {
    "bmp": pillow("BMP"),
    "webp": pillow("WEBP", lossless=True),
    "rgb png": pillow("PNG", "RGB"),
    "opaque rgba png": pillow("PNG", "RGBA"),
    "opaque rgba tiff": pillow("TIFF", "RGBA"),
    "cmyk tiff": lambda path, a: PIL.Image.fromarray(a).convert("RGB").convert("CMYK").save(path, "TIFF"),
    **{f"palette {name}": indexed(name) for name in ("PNG", "GIF", "BMP", "TIFF")},
    **{f"{name} orientation {n}": turned(name, n) for name in ("PNG", "TIFF", "WEBP") for n in STORED_AS},
}
GREY = {
    "min-is-white": tiff(np.invert, photometric="miniswhite"),
    "geotiff": lambda path, a: save_geotiff(path, a[None]),
    "nii": nifti(".nii"),
    "nii.gz": nifti(".nii.gz"),
    "dicom": save_dicom,
    "monochrome1": lambda path, a: save_dicom(path, ~a, "MONOCHROME1"),
}
COLOUR = {
    "planar": tiff(
        lambda a: np.moveaxis(a, -1, 0),
        photometric="rgb",
        planarconfig="separate",
        metadata=None,
        tile=(16, 16),
    ),
    "dicom": lambda path, a: save_dicom(path, a, "RGB"),
}


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("samples", [(), (3,)], ids=["grey", "colour"])
@settings(max_examples=8)
@given(data=st.data())
def test_a_picture_reads_the_same_from_every_form(tmp_path_factory, dtype, samples, data):
    shape = data.draw(st.tuples(st.integers(1, 7), st.integers(1, 35)))
    picture = data.draw(arrays(dtype, shape + samples))
    if samples:
        picture[0, 0] = 1, 2, 3
    forms = {**ANY_DEPTH, **(COLOUR if samples else GREY), **(EIGHT_BIT if dtype == "u1" else {})}
    folder = tmp_path_factory.mktemp("forms")
    for name, save in forms.items():
        save(folder / name, picture)
        image = read_image(folder / name)
        np.testing.assert_array_equal(plane(image), picture, name, strict=True)
        assert (image.valid, image.is_colour) == (None, bool(samples)), name


def page_by_page(path, volume):
    with tifffile.TiffWriter(path) as writer:
        for page in volume:
            writer.write(page)


VOLUME_FORMS = {
    "pages": tiff(photometric="minisblack", metadata=None),
    "shaped": tiff(photometric="minisblack", compression="zlib"),
    "page by page": page_by_page,
    "imagej": tiff(imagej=True, metadata={"axes": "ZYX"}),
    "imagej with one directory": tiff(imagej=True, truncate=True, metadata={"axes": "ZYX"}),
    "ome": tiff(ome=True, metadata={"axes": "ZYX"}),
    "volumetric tiles": tiff(photometric="minisblack", tile=(2, 16, 16), volumetric=True, compression="zlib"),
    "npy": npy("C"),
    "nifti": nifti(".nii.gz"),
    "multi-frame dicom": save_dicom,
    "dicom series": save_series,
}


@pytest.mark.parametrize("depth", [3, 4])
@pytest.mark.parametrize("form", VOLUME_FORMS)
def test_a_short_stack_is_a_volume_and_not_rgb(tmp_path, form, depth):
    volume = noise(depth, 9, 20, dtype="u2", high=60000)
    VOLUME_FORMS[form](tmp_path / "volume", volume)
    np.testing.assert_array_equal(read_image(tmp_path / "volume").pixels, volume[None, None], strict=True)


@pytest.mark.parametrize("form", [name for name in {**ANY_DEPTH, **GREY} if name != "zarr"])
def test_bytes_read_as_the_file_does(tmp_path, form):
    picture = noise(6, 7)
    {**ANY_DEPTH, **GREY}[form](tmp_path / "picture", picture)
    np.testing.assert_array_equal(plane(read_image((tmp_path / "picture").read_bytes())), picture)
