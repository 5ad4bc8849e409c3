"""Images in files and arrays."""

import hashlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".avif", ".ppm")
# Named, because Pillow would hand a stray PostScript file to another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")

ImageSource = Path | np.ndarray | Image.Image


def is_image_name(text: str) -> bool:
    return len(text) < 255 and text.lower().endswith(_SUFFIXES)


def are_colour_images(array: np.ndarray) -> bool:
    if array.dtype != np.uint8 or array.ndim != 4:
        return False
    return min(array.shape[1:]) == 3 and array.shape[2] > 3


def open_image(source: ImageSource) -> Image.Image:
    """Upright and in RGB. A file that can't be read raises a ``ValueError`` that says why."""
    if isinstance(source, np.ndarray):
        first = source.ndim == 3 and source.shape[0] == 3
        return Image.fromarray(np.moveaxis(source, 0, 2) if first else source).convert("RGB")
    image = _read(source) if isinstance(source, Path) else _upright(source)
    if image.mode.startswith(("I", "F")):  # converting would turn all above 255 white
        values = np.asarray(image, np.float32)
        image = Image.fromarray((255 * values / max(values.max(), 1e-9)).clip(0).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _upright(image: Image.Image) -> Image.Image:
    """`Image.open` reads only the header, so damage shows no sooner than here."""
    try:
        return ImageOps.exif_transpose(image)
    except (OSError, SyntaxError) as error:
        raise ValueError(f"damaged ({error})") from error


def _read(path: Path) -> Image.Image:
    if not path.is_file():
        raise ValueError("no such file")
    Image.init()
    try:
        with Image.open(path, formats=[one for one in _FORMATS if one in Image.OPEN]) as stored:
            return ImageOps.exif_transpose(stored)
    except UnidentifiedImageError as error:
        raise ValueError("not an image that can be read") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"damaged or too large ({error})") from error


def image_digest(source: ImageSource) -> str:
    """A digest of an image, which must be whole."""
    if isinstance(source, Image.Image):
        source = np.asarray(open_image(source))
    if isinstance(source, np.ndarray):
        return hashlib.sha256(str(source.shape).encode() + source.tobytes()).hexdigest()
    open_image(source)
    return hashlib.sha256(source.read_bytes()).hexdigest()
