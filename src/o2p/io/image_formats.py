"""The image file formats that can be read, and what their decoders share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from o2p.errors import O2PError

COMMON_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".avif")
# A constant, since asking the libraries would import every decoder. A test compares it with their registries.
_OTHER_SUFFIXES = """
    .apng .avifs .blp .bw .cur .dcx .dds .dib .fit .fits .flc .fli .ftc .ftu .gbr .gif .icb .icns .ico .im .j2c .j2k
    .jfif .jp2 .jpc .jpe .jpf .jpx .mpo .msp .pbm .pcd .pcx .pfm .pgm .pnm .ppm .psd .pxr .qoi .ras .rgb .rgba .sgi
    .tga .vda .vst .xbm .xpm
    .heics .heif .heifs .hif
    .avs .bif .btf .eer .gel .lsm .ndpi .pcoraw .ptif .ptiff .qpi .qptiff .scn .stk .svs .tf2 .tf8 .zif
"""
IMAGE_SUFFIXES = (*COMMON_IMAGE_SUFFIXES, *_OTHER_SUFFIXES.split())
MAX_PIXELS = 150_000_000
PIXEL_LIMIT_MESSAGE = f"has over {MAX_PIXELS:,} pixels, which is the limit; downscale it or split it into tiles"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_signature(path: Path) -> bytes:
    """Return the first 8 bytes of the file `path`, which identify its container format."""
    with path.open("rb") as file:
        return file.read(8)


def is_tiff_file(path: Path) -> bool:
    """Return whether the content of `path` is TIFF or BigTIFF, whatever its extension."""
    return read_signature(path).startswith(_TIFF_SIGNATURES)


def check_pixel_count(height: int, width: int) -> None:
    """Raise `O2PError` if an image of `height` x `width` exceeds `MAX_PIXELS`."""
    if height * width > MAX_PIXELS:
        raise O2PError(PIXEL_LIMIT_MESSAGE)


def apply_orientation(array: np.ndarray, orientation: int, inverse: bool = False) -> np.ndarray:
    """Return a view of the (H, W, ...) `array` as displayed under the EXIF `orientation`, or as stored if `inverse`."""
    if inverse:
        orientation = {6: 8, 8: 6}.get(orientation, orientation)
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(0, 1)
    return array[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


@contextmanager
def report_decoding_errors(path: object) -> Iterator[None]:
    """Convert any failure to decode the image `path` in this context to an `O2PError` that names it."""
    try:
        yield
    except O2PError as error:
        raise O2PError(f"{path}: {error}") from None
    except FileNotFoundError:
        raise O2PError(f"{path}: is missing; restore it or remove it from the list") from None
    except MemoryError:
        raise
    except Exception as error:  # the codecs raise many unrelated types on corrupt data
        cause = " ".join(str(error).split()) or type(error).__name__
        raise O2PError(f"{path}: cannot be read as an image ({cause}); replace it") from None
