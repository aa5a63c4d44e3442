import pytest
import torch

from hsbench.kernels import Cassi
from hsbench.kernels.graphs import capture
from hsbench.models.factory import create_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA graphs need a GPU")


@pytest.mark.parametrize("autocast", [False, True])
def test_a_replay_follows_new_inputs_and_keeps_earlier_results(autocast):
    model, operator = create_model("rdfnet", phases=2).cuda(), Cassi(torch.rand(16, 16, device="cuda"))
    first, second = operator.A(torch.rand(2, 28, 16, 16, device="cuda")).split(1)
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16, enabled=autocast):
        wanted = [model(y, operator) for y in (first, second)]
        replay = capture(model, torch.zeros_like(first), operator)
    torch.testing.assert_close([replay(y, operator) for y in (first, second)], wanted, rtol=1e-3, atol=1e-3)


def test_arguments_that_the_graph_cannot_follow_are_refused():
    x = torch.ones(4, device="cuda")
    replay = capture(torch.mul, x, 2)
    with pytest.raises(ValueError, match="Argument 0"):
        replay(x[:1], 2)
    with pytest.raises(ValueError, match="Argument 1"):
        replay(x, 3)
