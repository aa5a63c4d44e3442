import pytest
import torch

import hsbench
from hsbench.errors import InputError
from hsbench.kernels import Cassi


@torch.no_grad()
def test_each_sample_is_gated_by_its_own_mask():
    model, masks = hsbench.create_model("mst_s", bands=6), torch.rand(2, 1, 9, 14)
    measurement = torch.rand(2, 9, 24)
    alone = [model(measurement[i, None], Cassi(masks[i, 0], bands=6)) for i in range(2)]
    torch.testing.assert_close(model(measurement, Cassi(masks, bands=6)), torch.cat(alone))
    assert not torch.allclose(model(measurement[1:], Cassi(masks[0, 0], bands=6)), alone[1], atol=1e-4)


@pytest.mark.parametrize(("size", "step"), [((32, 32), 2), ((4, 300), 2), ((12, 8), 1), ((8, 12), 4)])
@torch.no_grad()
def test_the_gate_lines_up_with_the_mask_at_any_size_and_step(size, step):
    """With a gate that passes the mask through, every channel of the first block must see the mask itself."""
    model, mask = hsbench.create_model("mst_s", bands=6), torch.rand(size)
    attention = model.encoder_layers[0][0].blocks[0][0]
    attention.mm = torch.nn.Identity()
    attention.to_v.register_forward_hook(lambda layer, inputs, value: torch.ones_like(value))
    seen = []
    attention.proj.register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0]))
    operator = Cassi(mask, bands=6, step=step)
    model(operator.A(torch.rand(1, 6, *size)), operator)
    torch.testing.assert_close(seen[0], mask[None, :, :, None].expand(-1, -1, -1, 6))


def test_an_operator_for_other_bands_is_refused():
    with pytest.raises(InputError, match="bands=31"):
        hsbench.create_model("mst_s")(torch.rand(1, 4, 64), Cassi(torch.rand(4, 4), bands=31))
