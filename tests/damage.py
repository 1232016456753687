"""Photographs that no grader could grade, made from good ones."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter


def _glare(picture):
    y, x = np.mgrid[: picture.height, : picture.width]
    spot = np.exp(-((np.hypot(x - 0.45 * picture.width, y - 0.5 * picture.height) / (0.3 * picture.height)) ** 2))
    return Image.composite(Image.new("RGB", picture.size, "white"), picture, Image.fromarray(np.uint8(255 * spot)))


def _half_covered(picture):
    shade = np.linspace(-3, 4, picture.height).clip(0.08, 1)[:, None, None]
    return Image.fromarray(np.uint8(np.asarray(picture) * shade))


def _noisy(picture):
    pixels = np.asarray(picture)
    noise = np.random.default_rng(0).normal(0, 40, pixels.shape) * (pixels.max(axis=2, keepdims=True) > 20)
    return Image.fromarray(np.uint8((pixels + noise).clip(0, 255)))


DAMAGE = {
    "blurred": lambda picture: picture.filter(ImageFilter.GaussianBlur(picture.height / 60)),
    "dark": lambda picture: ImageEnhance.Brightness(picture).enhance(0.08),
    "overexposed": lambda picture: ImageEnhance.Brightness(picture).enhance(4),
    "glare": _glare,
    "half covered": _half_covered,
    "noisy": _noisy,
    "grey": lambda picture: picture.convert("L").convert("RGB"),
    "red and blue swapped": lambda picture: Image.merge("RGB", picture.split()[::-1]),
}


def _encoded(picture):
    content = io.BytesIO()
    picture.save(content, "PNG")
    return content.getvalue()


def damaged(content, kind):
    return _encoded(DAMAGE[kind](Image.open(io.BytesIO(content)).convert("RGB")))


def orange_disc():
    picture = Image.new("RGB", (536, 356))
    ImageDraw.Draw(picture).ellipse((98, 8, 438, 348), fill=(210, 105, 30))
    return _encoded(picture)
