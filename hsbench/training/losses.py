"""The accuracy terms that `--loss` chooses from, and the objective built on them."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from hsbench.errors import InputError
from hsbench.execution import Inputs

Criterion = Callable[[Tensor, Tensor], Tensor]

# Scaled cubes hold exact zeros. With a tiny floor, those few values make up the whole gradient.
MRAE_LOSS_FLOOR = 0.05


def _rmse(prediction: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(prediction, target).clamp_min(1e-12).sqrt()  # the root's slope is infinite at 0


def _mrae(prediction: Tensor, target: Tensor) -> Tensor:
    return ((prediction - target).abs() / target.abs().clamp_min(MRAE_LOSS_FLOOR)).mean()


CRITERIA: dict[str, Criterion] = {"l1": F.l1_loss, "mse": F.mse_loss, "rmse": _rmse, "mrae": _mrae}


def check_output(prediction: object, shape: tuple[int, ...]) -> None:
    if not isinstance(prediction, Tensor) or prediction.shape != shape:
        returned = tuple(prediction.shape) if isinstance(prediction, Tensor) else type(prediction).__name__
        raise InputError(f"The model returned {returned}; expected batch × bands × rows × columns = {shape}.")


class Objective(nn.Module):
    """A model's training loss as a forward pass, which is what DDP and torch.compile can wrap."""

    def __init__(self, model: nn.Module, loss: str) -> None:
        super().__init__()
        self.model = model
        self.loss = CRITERIA[loss]

    def criterion(self, prediction: Tensor, target: Tensor) -> Tensor:
        check_output(prediction, tuple(target.shape))  # broadcasting would hide a wrong shape
        return self.loss(prediction.float(), target)

    def forward(self, inputs: Inputs, target: Tensor) -> Tensor:
        own_loss = getattr(self.model, "training_loss", None)
        if own_loss is not None:
            return own_loss(inputs, target, self.criterion)
        return self.criterion(self.model(*inputs), target)
