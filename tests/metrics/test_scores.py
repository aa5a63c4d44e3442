import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from hsbench.errors import InputError
from hsbench.metrics import MRAE_FLOOR, PROTOCOLS, evaluate, floored_share, get_protocol
from support import golden

WHOLE_IMAGE = ["tcssa", "mst", "rdfnet"]


def pair(bands=5, rows=20, columns=23, seed=0):
    rng = np.random.default_rng(seed)
    target = rng.uniform(0.02, 1, (bands, rows, columns))
    return target + rng.normal(0, 0.05, target.shape), target


def skimage_ssim(p, t):
    options = {"gaussian_weights": True, "use_sample_covariance": False}
    return structural_similarity(p, t, channel_axis=0, data_range=1, **options)


def by_definition(p, t):
    cosines = (p * t).sum(0) / np.linalg.norm(p, axis=0) / np.linalg.norm(t, axis=0)
    return {
        "psnr": peak_signal_noise_ratio(t, p, data_range=1),
        "rmse": np.sqrt(np.mean((p - t) ** 2)),
        "mrae": np.mean(abs(p - t) / t),
        "ssim": skimage_ssim(p, t),
        "sam": np.degrees(np.arccos(cosines)).mean(),
        "sam_cube": np.degrees(np.arccos((p * t).sum() / np.linalg.norm(p) / np.linalg.norm(t))),
    }


@given(st.integers(2, 40), st.integers(11, 70), st.integers(11, 70), st.integers(0, 99))
def test_scores_match_their_definitions(bands, rows, columns, seed):
    p, t = pair(bands, rows, columns, seed)
    assert evaluate(p, t) == pytest.approx(by_definition(p, t), rel=2e-6)


def test_a_cube_of_many_tiles_scores_as_one():
    p, t = pair(2, 150, 1100)
    assert evaluate(p, t) == pytest.approx(by_definition(p, t), rel=2e-6)
    padded = [np.pad(cube, ((0, 0), (5, 5), (5, 5))) for cube in (p, t)]
    assert evaluate(p, t, "mst")["ssim"] == pytest.approx(skimage_ssim(*padded), rel=2e-6)


def test_ssim_keeps_its_precision_on_bright_smooth_images():
    p, t = (0.9 + 0.1 * gaussian_filter(cube, (0, 4, 4)) for cube in pair(3, 48, 48))
    assert evaluate(p, t)["ssim"] == pytest.approx(skimage_ssim(p, t), abs=1e-6)


@pytest.mark.parametrize("protocol", ["mst", "rdfnet"])
def test_cassi_protocols_match_the_authors_code(protocol):
    known = golden.expected("cassi-metrics")
    scores = evaluate(known["estimate"], known["reference"], protocol)
    assert scores["psnr"] == pytest.approx(known[f"psnr_{protocol}"].item(), abs=1e-4)
    assert scores["ssim"] == pytest.approx(known["ssim_same"].item(), abs=1e-5)


def test_ntire2022_drops_the_border_clips_only_psnr_and_divides_by_dark_values():
    p, t = pair(3, 270, 280)
    t[:, 130, 130], t[:, 131, 131] = 1e-5, 1.2
    inner = np.s_[:, 128:-128, 128:-128]
    wanted = by_definition(p[inner], t[inner])
    wanted["psnr"] = peak_signal_noise_ratio(t[inner].clip(0, 1), p[inner].clip(0, 1), data_range=1)
    assert evaluate(p, t, "ntire2022") == pytest.approx(wanted, rel=2e-6)
    t[:, 0] = t[0, 132, 132] = 0
    assert floored_share(t, get_protocol("ntire2022")) == 1 / t[inner].size
    assert math.isfinite(evaluate(p, t, "ntire2022")["mrae"])


def test_images_are_scored_one_by_one():
    t = torch.rand(2, 4, 12, 12)
    p = t + torch.tensor([0.1, 0.001]).view(2, 1, 1, 1)
    assert evaluate(p, t)["psnr"] == pytest.approx((20 + 60) / 2, abs=1e-3)


@pytest.mark.parametrize("protocol", WHOLE_IMAGE)
def test_layout_dtype_autocast_and_tf32_change_nothing(protocol, device):
    p, t = (torch.tensor(cube[None], device=device).bfloat16().float() for cube in pair())
    wanted = pytest.approx(evaluate(p, t, protocol), rel=1e-12)
    assert evaluate(p.contiguous(memory_format=torch.channels_last), t, protocol) == wanted
    assert evaluate(p, t.mT.contiguous().mT, protocol) == wanted
    assert evaluate(p.bfloat16(), t.double().requires_grad_(), protocol) == wanted
    assert evaluate(p, t.cpu().numpy()[0], protocol) == wanted
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    with torch.autocast(device.type, torch.bfloat16):
        assert evaluate(p, t, protocol) == wanted


@pytest.mark.filterwarnings("error")
def test_any_numpy_array_is_accepted_and_left_unchanged():
    p, t = pair()
    wanted = evaluate(p, t)
    np.testing.assert_array_equal((p, t), pair())
    t.flags.writeable = False
    assert evaluate(p.astype(">f8"), t) == wanted
    assert evaluate(p[::-1], t[::-1]) == pytest.approx(wanted)


@pytest.mark.parametrize("protocol", WHOLE_IMAGE)
def test_identical_images_are_perfect(protocol):
    t = torch.rand(6, 16, 16)
    t[2] = t[:, 3] = 0
    assert evaluate(t, t, protocol) == {
        "psnr": math.inf,
        "rmse": 0,
        "mrae": 0,
        "ssim": 1,
        "sam": 0,
        "sam_cube": 0,
    }


def test_mrae_floors_dark_targets():
    t = np.array([0, MRAE_FLOOR / 2, 0.5, -0.25]).reshape(4, 1, 1)
    assert evaluate(t + 0.1, t)["mrae"] == pytest.approx((2 * 0.1 / MRAE_FLOOR + 0.2 + 0.4) / 4)
    assert floored_share(t) == 0.5


def test_sam_skips_black_targets_and_charges_black_predictions():
    t = np.array([[0, 1, 1], [0, 0, 1]]).reshape(2, 1, 3)
    p = np.array([[1, 1, 0], [1, 1, 0]]).reshape(2, 1, 3)
    assert evaluate(p, t)["sam"] == pytest.approx((45 + 90) / 2)
    assert math.isnan(evaluate(p, 0 * t)["sam"])


@given(st.floats(0.01, 100))
def test_angles_ignore_brightness(gain):
    _, t = pair()
    scores = evaluate(gain * t, t)
    assert max(scores["sam"], scores["sam_cube"]) < 1e-5


@pytest.mark.parametrize(("protocol", "error"), [("mst", 0), ("rdfnet", 0), ("rdfnet", 0.01)])
def test_a_black_band_does_not_swamp_a_band_average(protocol, error):
    p, t = pair()
    p[0], t[0] = error, 0
    assert evaluate(p, t, protocol)["psnr"] == pytest.approx(evaluate(p[1:], t[1:], protocol)["psnr"])


def test_the_ssim_window_shrinks_to_fit():
    p, t = np.full((2, 1, 4), 0.2), np.full((2, 1, 4), 0.4)
    assert evaluate(p, t)["ssim"] == pytest.approx((0.16 + 1e-4) / (0.2 + 1e-4), rel=1e-5)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_one_bad_value_even_in_the_border_spoils_every_score(protocol, value):
    t = torch.rand(2, 1, 258, 258)
    p = t + 0.01
    p[1, 0, 0, 0] = value
    assert all(math.isnan(score) for score in evaluate(p, t, protocol).values())


@pytest.mark.parametrize(
    ("prediction", "target", "protocol", "message"),
    [
        (np.ones((3, 4, 5)), np.ones((4, 5, 3)), "tcssa", "1×3×4×5 but the target is 1×4×5×3"),
        (np.ones((4, 5)), np.ones((4, 5)), "tcssa", "bands × rows × columns"),
        (np.ones((0, 4, 5)), np.ones((0, 4, 5)), "tcssa", "shape"),
        (np.ones((3, 4, 5)), np.full((3, 4, 5), np.nan), "tcssa", "target holds NaN"),
        (np.ones((3, 4, 5)), np.full((3, 4, 5), 4095, np.uint16), "tcssa", "reaches 4095"),
        (np.ones((1, 256, 300)), np.ones((1, 256, 300)), "ntire2022", "leaves nothing of a 256×300"),
    ],
)
def test_bad_input_is_named(prediction, target, protocol, message):
    with pytest.raises(InputError, match=message):
        evaluate(prediction, target, protocol)


def test_an_unknown_protocol_lists_the_known_ones():
    with pytest.raises(InputError, match="tcssa, ntire2022, mst, rdfnet"):
        get_protocol("psnr")
