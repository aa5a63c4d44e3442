import json

import pytest
import safetensors.torch
import torch

from hsbench import InputError, create_model
from hsbench.models.factory import ChosenModel
from hsbench.models.registry import model_spec
from hsbench.models.weights import WeightsInfo, read_weights, save_weights

SMALL = ChosenModel(model_spec("tcssa"), {"depth": 1})


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module.", "module._orig_mod."])
@pytest.mark.parametrize("wrapper", [None, "state_dict", "params"])
def test_authors_state_dicts_load_as_they_were_saved(tmp_path, prefix, wrapper):
    state = SMALL.build().state_dict()
    saved = {prefix + key: tensor for key, tensor in state.items()}
    torch.save({"epoch": 3, wrapper: saved} if wrapper else saved, tmp_path / "zoo.pth")
    loaded = SMALL.with_weights(read_weights(tmp_path / "zoo.pth")).build()
    torch.testing.assert_close(loaded.state_dict(), state, rtol=0, atol=0)


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return self.marker.touch, ()


def test_a_pickle_runs_no_code(tmp_path):
    torch.save({"state_dict": Payload(tmp_path / "ran")}, tmp_path / "model.pth")
    with pytest.raises(InputError, match="more than tensors"):
        read_weights(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def test_own_weights_settle_options_and_bands(tmp_path):
    path = tmp_path / "w.safetensors"
    info = WeightsInfo("tcssa", {"depth": 1, "stride": 2}, 5, [1.0, 2, 3, 4, 5], scenes={"abc": "cave/clay"})
    save_weights(path, SMALL.build(5).state_dict(), info)
    choice = ChosenModel(model_spec("tcssa")).with_weights(read_weights(path))
    assert (choice.weights.info, choice.label) == (info, "tcssa[depth=1]")
    assert choice.build()(torch.rand(1, 3, 4, 4)).shape == (1, 5, 4, 4)
    with pytest.raises(InputError, match="for 5 bands, not 31"):
        choice.build(31)
    with pytest.raises(InputError, match="trained with stride=2"):
        ChosenModel(model_spec("tcssa"), {"stride": 3}).with_weights(choice.weights)
    with pytest.raises(InputError, match="for tcssa, not for edsr"):
        ChosenModel(model_spec("edsr")).with_weights(choice.weights)


def test_a_bare_state_dict_for_other_bands_names_the_tensor(tmp_path):
    torch.save(SMALL.build(5).state_dict(), tmp_path / "five.pth")
    with pytest.raises(
        InputError, match=r"five\.pth does not fit .* 31 bands: conv_in\.weight has shape \(5,"
    ):
        SMALL.with_weights(read_weights(tmp_path / "five.pth")).build(31)


@pytest.mark.parametrize("name", ["w.safetensors", "w.pth"])
def test_truncated_and_non_finite_weights_are_refused(tmp_path, name):
    save = torch.save if name == "w.pth" else safetensors.torch.save_file
    save({"weight": torch.full((99,), torch.nan)}, tmp_path / name)
    with pytest.raises(InputError, match="NaN or infinite values in weight"):
        read_weights(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated"):
        read_weights(tmp_path / name)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    description = {"hsbench": json.dumps({"format_version": 99})}
    safetensors.torch.save_file({"w": torch.ones(1)}, tmp_path / "w.safetensors", description)
    with pytest.raises(InputError, match="format version 99"):
        read_weights(tmp_path / "w.safetensors")


def test_format_1_still_loads(tmp_path):
    """The description as the first release wrote it."""
    first = {"format_version": 1, "model": "tcssa", "options": {"depth": 1}, "bands": 5, "wavelengths": None}
    first |= {
        "dataset": "cave",
        "scaling": "",
        "rgb_scaling": "minmax",
        "input_source": "",
        "dispersion": None,
    }
    first |= {"scenes": {"abc": "cave/clay"}, "steps": 7, "commands": ["hsbench train"]}
    state = {key: tensor.contiguous() for key, tensor in SMALL.build(5).state_dict().items()}
    safetensors.torch.save_file(state, tmp_path / "w.safetensors", {"hsbench": json.dumps(first)})
    chosen = ChosenModel(model_spec("tcssa")).with_weights(read_weights(tmp_path / "w.safetensors"))
    assert (chosen.weights.info.steps, chosen.weights.info.scenes) == (7, {"abc": "cave/clay"})
    torch.testing.assert_close(chosen.build().state_dict(), state, rtol=0, atol=0)


def test_float16_halves_the_file_and_spares_what_it_would_spoil(tmp_path):
    spared = {"huge": torch.full((2, 2), 1e5), "tiny": torch.full((2, 2), 1e-9), "bias": torch.rand(9)}
    tensors = {"matrix": torch.rand(300, 300), "count": torch.tensor([[70_001]]), **spared}
    for half in (False, True):
        save_weights(tmp_path / f"{half}.safetensors", tensors, WeightsInfo("net", {}, 5), half)
    assert (tmp_path / "True.safetensors").stat().st_size < 0.51 * (
        tmp_path / "False.safetensors"
    ).stat().st_size
    stored = read_weights(tmp_path / "True.safetensors").tensors
    torch.testing.assert_close(stored.pop("matrix").float(), tensors.pop("matrix"), rtol=2**-11, atol=2**-25)
    torch.testing.assert_close(stored, tensors, rtol=0, atol=0)


def test_a_checkpoints_moving_average_is_what_loads(tmp_path):
    last, average = SMALL.build().state_dict(), SMALL.build().state_dict()
    torch.save(
        {"model": last, "ema": {"decay": 0.999, "shadow_params": [*average.values()]}}, tmp_path / "a.pth"
    )
    torch.testing.assert_close(read_weights(tmp_path / "a.pth").tensors, dict(average), rtol=0, atol=0)


def test_without_shipped_weights_pretrained_gives_the_training_command():
    with pytest.raises(InputError, match=r"hsbench train --models fista_net .*--vary-masks"):
        create_model("fista_net", pretrained=True)
