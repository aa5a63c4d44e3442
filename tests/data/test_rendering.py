import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hsbench import Cube
from hsbench.data.rendering import render_srgb
from hsbench.data.scaling import minmax
from hsbench.data.sources.demo import import_colour
from hsbench.data.wavelengths import CASSI_28, VISIBLE_31, resample
from support.data_files import random_array


@pytest.mark.filterwarnings("ignore")
def test_a_colour_chart_matches_colour_sciences_own_rendering():
    colour = import_colour()
    patches = list(colour.SDS_COLOURCHECKERS["BabelColor Average"].values())
    daylight = colour.SDS_ILLUMINANTS["D65"]
    expected = [colour.XYZ_to_sRGB(colour.sd_to_XYZ(patch, illuminant=daylight) / 100) for patch in patches]
    cube = Cube(np.array([patch.values for patch in patches]).T[:, None], patches[0].wavelengths)
    # colour-science interpolates with a higher order, which moves the darkest channels by two 8-bit levels.
    np.testing.assert_allclose(render_srgb(cube)[0], np.clip(expected, 0, 1), atol=3 / 255)


@pytest.mark.parametrize("wavelengths", [VISIBLE_31, CASSI_28, VISIBLE_31[::-1], np.linspace(360, 2500, 200)])
def test_an_18_percent_reflector_is_middle_grey(wavelengths):
    rendering = render_srgb(Cube(np.full((len(wavelengths), 1, 2), 0.18), wavelengths))
    np.testing.assert_allclose(rendering, np.full((1, 2, 3), 0.4614), atol=1e-3)


@pytest.mark.parametrize("wavelengths", [None, np.linspace(900, 1700, 6)])
def test_false_colour_shows_the_last_bands_as_red(wavelengths):
    data = np.array([0, 0, 0, 0.36, 1, 1]).reshape(6, 1, 1)
    np.testing.assert_allclose(render_srgb(Cube(data, wavelengths))[0, 0], [1, 0.4614, 0], atol=1e-3)


def test_raw_counts_are_exposed_whatever_their_scale():
    data = random_array(31, 8, 8)
    dim, bright = (render_srgb(Cube(data * gain, VISIBLE_31)) for gain in (255, 65535))
    np.testing.assert_allclose(dim, bright, atol=1e-5)
    assert 0.5 < dim.mean() < 0.95


def test_rendering_is_silent_and_needs_no_torch():
    code = (
        "import sys, numpy as np, hsbench.data.catalog\n"
        "from hsbench.data.rendering import Cube, render_srgb\n"
        "options = np.get_printoptions()\n"
        "render_srgb(Cube(np.ones((3, 1, 1)), [450, 550, 650]))\n"
        "assert 'torch' not in sys.modules and np.get_printoptions() == options"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@given(st.permutations(range(31)))
def test_resampling_is_linear_interpolation_in_any_band_order(order):
    data = random_array(31, 1, 1)
    resampled = resample(Cube(data[order], np.array(VISIBLE_31)[order]), CASSI_28)
    np.testing.assert_allclose(
        resampled.data.ravel(), np.interp(CASSI_28, VISIBLE_31, data.ravel()), atol=1e-6
    )


@given(arrays(np.int16, (2, 3)))
def test_minmax_spans_0_to_1_and_keeps_the_order(array):
    scaled = minmax(array)
    assert (scaled.min(), scaled.max()) == (0, array.min() < array.max())
    np.testing.assert_array_equal(scaled.argsort(None, stable=True), array.argsort(None, stable=True))
