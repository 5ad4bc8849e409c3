"""Pictures in files and arrays."""

import hashlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".avif", ".ppm")
# Named, because Pillow would hand a stray PostScript file to another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")

Picture = Path | np.ndarray


def is_picture_name(text: str) -> bool:
    return len(text) < 255 and text.lower().endswith(_SUFFIXES)


def are_colour_pictures(array: np.ndarray) -> bool:
    if array.dtype != np.uint8 or array.ndim != 4:
        return False
    return min(array.shape[1:]) == 3 and array.shape[2] > 3


def open_picture(picture: Picture) -> Image.Image:
    """Upright and in RGB. A file that can't be read raises a ``ValueError`` that says why."""
    if isinstance(picture, np.ndarray):
        first = picture.ndim == 3 and picture.shape[0] == 3
        return Image.fromarray(np.moveaxis(picture, 0, 2) if first else picture).convert("RGB")
    if not picture.is_file():
        raise ValueError("no such file")
    Image.init()
    try:
        with Image.open(picture, formats=[one for one in _FORMATS if one in Image.OPEN]) as stored:
            image = ImageOps.exif_transpose(stored)
    except UnidentifiedImageError as error:
        raise ValueError("not a picture that can be read") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"damaged or too large ({error})") from error
    if image.mode.startswith(("I", "F")):  # converting would turn all above 255 white
        values = np.asarray(image, np.float32)
        image = Image.fromarray((255 * values / max(values.max(), 1e-9)).clip(0).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def picture_digest(picture: Picture) -> str:
    """A digest of a picture, which must be whole."""
    if isinstance(picture, np.ndarray):
        return hashlib.sha256(str(picture.shape).encode() + picture.tobytes()).hexdigest()
    open_picture(picture)
    return hashlib.sha256(picture.read_bytes()).hexdigest()
