"""What every built-in network owes: its authors' keys, size, arithmetic and outputs, and that it trains."""

import re
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

import hsbench
from hsbench.cost.madds import count_madds, count_parameters
from hsbench.errors import InputError
from hsbench.kernels import Cassi, use_backend
from hsbench.models.registry import DEFAULT_BANDS, model_spec
from support import golden


class Counts(NamedTuple):
    """For one 128×128 RGB image, or one 256×256×28 CASSI scene."""

    parameters: int
    weight_madds: int  # convolutions and linear layers
    product_madds: int = 0  # attention and other weighted sums
    norm_madds: int = 0  # layer norms and pooling


def dauhst(parameters, stages):
    first_two = 12_233_449_728 + 2_569_011_200 - 124_436_480  # the authors evaluate `fution` twice
    weight_madds = first_two + (stages - 2) * (5_555_486_848 + 1_284_505_600)
    return Counts(parameters, weight_madds, stages * 1_550_581_760, stages * 74_547_200 + 1_269_760)


COUNTS = {
    "tcssa": Counts(1_076_039, 8_998_409_215, 779_378_688, 55_869_440),
    "hscnn_plus": Counts(4_645_504, 76_111_937_536),
    "edsr": Counts(3_773_791, 61_742_776_320),
    "edsr64": Counts(2_419_999, 39_579_549_696),
    "hrnet": Counts(31_704_863, 40_948_989_952),
    "fmnet": Counts(11_776_797, 192_914_915_328),
    "fmnet_released": Counts(6_947_229, 113_799_856_128),
    "hsacs": Counts(19_736_882, 328_444_982_336),
    "essaformer": Counts(6_113_567, 248_244_076_544, 10_737_418_240, 104_857_600),
    "awan": Counts(4_039_425, 66_030_265_344, 415_236_096),
    "mst_plus_plus": Counts(1_619_625, 5_240_807_424, 307_027_968, 24_760_320),
    "rdfnet": Counts(3_506_725, 229_407_457_280, 5 * 3 * 64 * 256**2),
    "rdfnet_released": Counts(1_291_035, 83_047_219_200),
    "fista_net": Counts(900_300, 58_888_028_160),
    "mst_s": Counts(922_648, 9_508_423_680 + 2_055_208_960, 667_942_912, 59_637_760),
    "mst_m": Counts(1_487_592, 13_106_114_560 + 3_288_334_336, 924_844_032, 82_575_360),
    "mst_l": Counts(2_018_156, 20_116_640_768 + 5_549_064_192, 1_669_857_280, 149_094_400),
    "dauhst_2stg": dauhst(1_403_664, 2),
    "dauhst_3stg": dauhst(2_081_146, 3),
    "dauhst_5stg": dauhst(3_436_110, 5),
    "dauhst_9stg": dauhst(6_146_038, 9),
}
# Counted on tensors without values, so without norms. HDNet's two weighted sums over pixels are no products.
PRODUCT_COUNTS = {
    "restormer": Counts(15_108_705, 21_401_929_728, 2_038_431_744),
    "hdnet": Counts(2_659_243, 43_446_436_992),
    "hinet": Counts(5_223_688, 7_823_245_312),
    "mprnet": Counts(3_619_003, 25_346_107_780),
    "mirnet": Counts(3_749_356, 6_876_325_314),
    "mst_rgb": Counts(2_450_978, 7_914_287_104),
    "gap_net": Counts(4_271_580, 75_634_311_168),
    "admm_net": Counts(4_271_589, 75_634_311_168),
    "tsa_net": Counts(44_251_294, 98_102_185_504),
    "dgsmp": Counts(3_756_680, 646_354_829_312),
    "dpu_5stg": Counts(1_663_721, 28_789_393_568),
    "dpu_9stg": Counts(2_993_421, 51_738_700_064),
    "padut_3stg": Counts(1_345_938, 21_758_159_352),
    "padut_5stg": Counts(2_243_286, 35_976_964_936),
    "padut_7stg": Counts(3_140_634, 50_195_770_520),
    "padut_12stg": Counts(5_384_004, 85_742_784_480),
    "ssr_s": Counts(1_810_095, 27_897_632_864),
    "ssr_m": Counts(3_618_594, 55_692_505_280),
    "ssr_l": Counts(5_427_093, 83_487_377_696),
    "hdnet_cassi": Counts(2_367_400, 154_732_070_912),
    "mst_plus_plus_cassi": Counts(1_333_950, 18_717_999_104),
}
# These have no check files. Each has so many tensors, and adds stages to a network that has.
MORE_STAGES = {
    "padut_5stg": (391, "padut_3stg"),
    "padut_7stg": (549, "padut_3stg"),
    "padut_12stg": (944, "padut_3stg"),
    "ssr_m": (980, "ssr_s"),
    "ssr_l": (1469, "ssr_s"),
}
# A threshold or a phase makes these outputs jump, so rounding must not decide.
DISCONTINUOUS = ("dpu", "padut")
# Parts of the names of tensors that cannot affect the output.
IDLE = {"hrnet": ".fc.", "rdfnet_released": ".attention."}
# These repeat dauhst_2stg's stage at 256×256. Their outputs are computed; the rest is checked on shapes.
TOO_DEEP_FOR_A_CPU = ("dauhst_3stg", "dauhst_5stg", "dauhst_9stg")


def shapes_only_model(name, bands=None):
    with torch.device("meta"):
        return hsbench.create_model(name, bands)


NOT_NETWORKS = ("regression", "gap_tv", "twist", "fista_tv")
NETWORKS = [name for name in hsbench.list_models() if model_spec(name).built_in and name not in NOT_NETWORKS]
# One of each architecture: the others differ from it in depth or width only.
ARCHITECTURES = [name for name in NETWORKS if model_spec(name).in_all and not model_spec(name).fixed_size]
ARCHITECTURES += [
    "fmnet_released",
    "dauhst_2stg",
    "restormer",
    "hdnet",
    "hinet",
    "mprnet",
    "mirnet",
    "mst_rgb",
]
ARCHITECTURES += ["admm_net", "tsa_net", "dgsmp", "dpu_5stg", "padut_3stg", "ssr_s", "mst_plus_plus_cassi"]


def example(name, size, **options):
    """A random `(inputs, target)`, as near to `size` as the model allows."""
    return example_of_size(name, [model_spec(name).nearest_size(side) for side in size], **options)


def example_of_size(name, size, batch=1, bands=None, device="cpu"):
    spec = model_spec(name)
    cube = torch.rand(batch, bands or DEFAULT_BANDS[spec.task], *size, device=device)
    if spec.task == "rgb":
        return (torch.rand(batch, 3, *size, device=device),), cube
    operator = Cassi(torch.rand(size, device=device), bands=cube.shape[1])
    return (operator.A(cube), operator), cube


def madds_at_the_stated_size(name, model):
    """Counted on small inputs, and scaled by the rule that the architecture follows exactly."""

    def madds(*size):
        return count_madds(model, example(name, size)[0]).total

    if model_spec(name).fixed_size:
        return madds(256, 256)
    if model_spec(name).task == "cassi":
        return 64 * madds(4, 256)
    # A quadratic in the area: gates cost the same at any size, and AWAN's attention pairs all pixels.
    one, two, three = (madds(8, 8 * tiles) for tiles in (1, 2, 3))
    return one + 255 * (two - one) + 255 * 254 // 2 * (three - 2 * two + one)


@torch.no_grad()
def check_outputs(name, model):
    wanted = golden.expected(name)
    if "y_alone" in wanted:  # the authors gate the second image by the first
        wanted["y"][1:] = wanted["y_alone"]
    if "x" in wanted:
        assert golden.relative_error(model(wanted["x"]), wanted["y"]) < 2e-5
        assert golden.relative_error(model.double()(wanted["x"].double()), wanted["y"]) < 2e-7
        model.float()
        return
    if "output" in wanted:
        dtype, tolerance = (torch.float64, 1e-6) if name.startswith(DISCONTINUOUS) else (torch.float32, 2e-5)
        output = model.to(dtype)(wanted["measurement"].to(dtype), Cassi(wanted["mask"].to(dtype)))
        assert golden.relative_error(output, wanted["output"]) < tolerance
    if "full_output" in wanted:
        cube = torch.from_numpy(golden.uniform("cube", (1, 28, 256, 256)).astype(np.float32))
        operator = Cassi(torch.from_numpy(golden.uniform("mask", (256, 256)).astype(np.float32)))
        output, index = model(operator.A(cube), operator).double(), wanted["full_index"]
        found = {
            "full_output": output[:, :, index][..., index],
            "full_band_mean": output.mean((0, 2, 3)),
            "full_band_rms": output.square().mean((0, 2, 3)).sqrt(),
        }
        for key, value in found.items():
            assert golden.relative_error(value, wanted[key].view_as(value)) < 2e-5, key


def check_training(name, model):
    """Every tensor that matters gets a gradient, and a step against it lowers the loss as its slope says."""
    device = next(model.parameters()).device
    inputs, target = example(name, (8, 8), device=device)
    # PADUT's phases jump and ADMM-Net's divisor has a pole, so their slopes hold only for a tiny step.
    if is_rough := name.startswith(("padut", "admm")):
        inputs, target = [each.to(torch.float64) for each in inputs], target.double()
        model.double()

    def loss():
        torch.manual_seed(0)  # the same dropout
        if hasattr(model, "training_loss") and name != "hdnet_cassi":  # whose weights hide their slope
            return model.training_loss(inputs, target, F.mse_loss)
        return F.mse_loss(model(*inputs), target)

    before = loss()
    before.backward()
    idle = IDLE.get(name, "no such name")
    trained = {key: p for key, p in model.named_parameters() if p.requires_grad and idle not in key}
    assert [key for key, parameter in trained.items() if parameter.grad is None] == []
    if device.type != "meta":
        slope = sum(parameter.grad.square().sum() for parameter in trained.values())
        drop = before.item() * (1e-8 if is_rough else 1e-3)
        torch.optim.SGD(trained.values(), lr=drop / slope.item()).step()
        with torch.no_grad():
            assert before.item() - loss().item() == pytest.approx(drop, rel=0.3)


def without_stage_numbers(shapes):
    return {(re.sub(r"^(\w+)\.\d+", r"\1", key), tuple(shape)) for key, shape in shapes.items()}


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "lean_gap"])  # that one is our own
def test_network_is_its_authors_and_trains(name):
    counts, task, model = (COUNTS | PRODUCT_COUNTS)[name], model_spec(name).task, hsbench.create_model(name)
    assert count_parameters(model) == counts.parameters
    if name in TOO_DEEP_FOR_A_CPU or name in PRODUCT_COUNTS:
        size = (128, 128) if task == "rgb" else (256, 256)
        with torch.no_grad(), use_backend("reference"), FlopCounterMode(display=False) as counter:
            shapes_only_model(name)(*example(name, size, device="meta")[0])
        assert counter.get_total_flops() // 2 == counts.weight_madds + counts.product_madds
    else:
        assert madds_at_the_stated_size(name, model) == sum(counts[1:])
    check_training(name, shapes_only_model(name) if name in (*TOO_DEEP_FOR_A_CPU, *MORE_STAGES) else model)
    shapes = {key: tensor.shape for key, tensor in model.state_dict().items()}
    if name in MORE_STAGES:
        tensors, shallower = MORE_STAGES[name]
        assert len(shapes) == tensors
        assert without_stage_numbers(shapes) == without_stage_numbers(golden.key_shapes(shallower))
    else:
        assert shapes == golden.key_shapes(name)
        model.load_state_dict(golden.state_dict(name, task))
        check_outputs(name, model.float().eval())


SHAPES = [(31, (5, 7)), (150, (33, 66)), (28, (482, 512)), (198, (9, 300))]


@pytest.mark.parametrize(
    ("name", "bands", "size"),
    [(name, *shape) for name in ARCHITECTURES for shape in SHAPES[: 4 if name in COUNTS else 2]],
)
def test_bands_and_size_follow_the_data(name, bands, size):
    """Tensors without values also prove that no forward pass reads one, which would break a CUDA graph."""
    inputs, target = example(name, size, batch=2, bands=bands, device="meta")
    with torch.no_grad():
        assert shapes_only_model(name, bands)(*inputs).shape == target.shape


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if not model_spec(name).fixed_size])
@torch.no_grad()
def test_smallest_black_and_half_precision_inputs(name, device):
    model = hsbench.create_model(name).to(device).eval()
    (image, *rest), target = example(name, (1, 1), device=device)
    exact = model(image, *rest)
    assert exact.shape == target.shape
    assert model(0 * image, *rest).isfinite().all()
    for dtype, tolerance in ((torch.float16, 0.01), (torch.bfloat16, 0.08)):
        with torch.autocast(device.type, dtype):
            assert golden.relative_error(model(image, *rest), exact) < tolerance
            assert model(0 * image, *rest).isfinite().all()


@pytest.mark.parametrize("name", [name for name in NETWORKS if model_spec(name).smallest_size > 1])
def test_too_small_an_image_is_refused_with_the_size_it_needs(name):
    side = model_spec(name).smallest_size
    inputs, _ = example_of_size(name, (side - 1, side), device="meta")
    with pytest.raises(InputError, match=f"{side}×{side}"):
        shapes_only_model(name)(*inputs)
