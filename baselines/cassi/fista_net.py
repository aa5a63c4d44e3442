"""FISTA-Net (Xiang, Dong and Yang, IEEE TMI 2021), as RDFNet's authors adapted it to CASSI."""

from torch import Tensor

from hsbench.models.rdfnet import PHASES, RECIPE, Phase, UnrolledFista
from hsbench.models.rdfnet_blocks import Branch, Terms, transform
from hsbench.models.registry import register_model


class StaticPhase(Phase, Branch):
    """A phase that is its own single branch, with a fixed threshold, step size and momentum."""

    def __init__(self, bands: int) -> None:
        super().__init__(adaptive=False)
        self.add_layers(bands, learned_steps=False)

    def transform(self, f: Tensor, terms: list[Terms] | None) -> Tensor:
        return transform([self], f, None, terms)


@register_model(task="cassi", title="FISTA-Net", recipe=RECIPE)
def fista_net(bands: int = 28) -> UnrolledFista:
    return UnrolledFista([StaticPhase(bands) for _ in range(PHASES)], penalty="paper")
