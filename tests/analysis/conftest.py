import io

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_rgba_array


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def compute_first_class_fraction():
    """A function that unmixes the colors of two classes in the central part of a PNG image."""

    def compute(png_bytes):
        pixels = pyplot.imread(io.BytesIO(png_bytes))
        height, width, _ = pixels.shape
        center = pixels[height // 3 : -height // 3, width // 3 : -width // 3, :3]
        colors = to_rgba_array(["tab:blue", "tab:orange", "white"])[:, :3]
        first, second, _ = np.linalg.solve(colors.T, center.mean(axis=(0, 1), dtype=float))
        return first / (first + second)

    return compute
