import pytest
import torch
from skimage.metrics import structural_similarity

from hsbench.metrics import evaluate
from support.benchmarks import on_cpu


def all_scores(prediction, target):
    return torch.tensor(evaluate(prediction, target)["ssim"])


def ssim_alone(prediction, target):
    window = {"gaussian_weights": True, "use_sample_covariance": False}
    return structural_similarity(prediction.numpy(), target.numpy(), channel_axis=0, data_range=1, **window)


@pytest.mark.parametrize("shape", [on_cpu((31, 512, 512))], ids=str)
def test_all_scores(race, device, shape):
    target = torch.rand(shape, device=device)
    prediction = target + 0.05 * torch.randn_like(target)
    size = "×".join(map(str, shape))
    race(
        "All six scores", size, all_scores, prediction, target, outsiders={"scikit-image's SSIM": ssim_alone}
    )
