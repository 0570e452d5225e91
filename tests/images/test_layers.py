"""Augmentation and resizing, against SciPy and Pillow."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import netling as nl


def varied(layer, x):
    """What the layer gives in compiled training. Outside training it changes nothing."""
    np.testing.assert_array_equal(layer(x, training=False), x)
    return nl.jit(lambda x: layer(x, training=True))(x).numpy()


def test_each_image_is_shifted_by_itself_within_the_limits(random):
    image = random.random((10, 20, 3), np.float32)
    shifts = {
        ndimage.shift(image, (down, right, 0), order=0, mode="nearest").tobytes(): (down, right)
        for down in range(-1, 2)
        for right in range(-2, 3)
    }
    found = varied(nl.images.RandomTranslation(0.1, 0.1), np.repeat(image[None], 300, 0))
    assert {shifts[each.tobytes()] for each in found} == set(shifts.values())


@pytest.mark.parametrize(
    ("mode", "axes"),
    [
        ("horizontal", [(), 1]),
        ("vertical", [(), 0]),
        ("horizontal_and_vertical", [(), 0, 1, (0, 1)]),
    ],
)
def test_flips(random, mode, axes):
    image = random.random((3, 4, 2), np.float32)
    found = varied(nl.images.RandomFlip(mode), np.repeat(image[None], 60, 0))
    assert {each.tobytes() for each in found} == {np.flip(image, axis).tobytes() for axis in axes}


def test_rotation_and_zoom_are_around_the_centre():
    places = np.dstack(np.mgrid[-4:5, -5:6]).astype(np.float32)  # each pixel holds its own place
    x, inner = np.repeat(places[None], 50, 0), np.s_[..., 2:-2, 3:-3, :]
    wanted = places[inner] @ [1, 1j]

    def factors(layer):
        found = varied(layer, x)[inner] @ [1, 1j]
        np.testing.assert_allclose(found, (found[:, :1, :1] / wanted[0, 0]) * wanted, atol=1e-4)
        return found[:, 0, 0] / wanted[0, 0]

    turns, zooms = factors(nl.images.RandomRotation(0.1)), factors(nl.images.RandomZoom(0.2))
    np.testing.assert_allclose([abs(turns) - 1, np.angle(zooms)], 0, atol=1e-5)
    assert 0.08 < abs(np.angle(turns)).max() / (2 * np.pi) <= 0.1
    assert 0.8 <= abs(zooms).min() < 0.9 < 1.1 < abs(zooms).max() <= 1.2


@pytest.mark.parametrize("size", [(30, 17), (4, 5), (9, 40)])
def test_resizing_is_pillows(random, size):
    x = random.random((2, 9, 12, 3), np.float32)
    found = nl.Sequential([nl.images.Resizing(*size)]).predict(x)
    wanted = Image.fromarray(x[1, :, :, 2]).resize(size[::-1], Image.BILINEAR)
    np.testing.assert_allclose(found[1, :, :, 2], wanted, atol=1e-5)
