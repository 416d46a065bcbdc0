"""JPEGs of 500 x 375 and about 90 KB, cut from real photos that scikit-image ships.

`astronaut` is by NASA and `rocket` by SpaceX, both in the public domain. `chelsea` is by Stefan van der Walt and
`coffee` by Rachel Michetti, both CC0. `motorcycle_left` is from the Middlebury 2014 stereo set (Scharstein et al.).
"""

import functools
import io
from importlib.resources import files

import numpy as np
from PIL import Image, ImageChops

WIDTH, HEIGHT = 500, 375
_NAMES = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")


def jpeg(number: int) -> bytes:
    """The same bytes for the same number."""
    rng = np.random.default_rng(number)
    photo = _photo(_NAMES[number % len(_NAMES)])
    zoom = min(photo.width / WIDTH, photo.height / HEIGHT) * rng.uniform(0.8, 1)
    x, y = rng.uniform(0, photo.width - WIDTH * zoom), rng.uniform(0, photo.height - HEIGHT * zoom)
    cut = photo.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC, (x, y, x + WIDTH * zoom, y + HEIGHT * zoom))
    tint = np.outer(rng.uniform(0.8, 1.1, 3), np.arange(256)).clip(0, 255).astype(int).ravel().tolist()
    file = io.BytesIO()
    ImageChops.add(cut.point(tint), _grain(), offset=-128).save(file, "JPEG", quality=95)
    return file.getvalue()


@functools.cache
def _photo(name: str) -> Image.Image:
    with Image.open(str(files("skimage") / "data" / name)) as photo:
        return photo.convert("RGB")


@functools.cache
def _grain() -> Image.Image:
    """In place of the detail that enlarging loses."""
    return Image.fromarray(np.random.default_rng(0).normal(128, 3, (HEIGHT, WIDTH)).astype(np.uint8)).convert("RGB")
