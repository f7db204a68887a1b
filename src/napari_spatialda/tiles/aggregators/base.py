"""The base class of aggregators."""

from torch import Tensor, nn
from torch.nn.functional import cross_entropy


class Aggregator(nn.Module):
    """A multiple-instance classifier that pools the tiles of one slide by attention."""

    def forward(self, bag: Tensor) -> tuple[Tensor, Tensor]:
        """Map ``bag``, (tiles, width), to logits, (classes,), and attention weights, (tiles,)."""
        raise NotImplementedError

    def compute_losses(self, bag: Tensor, label: Tensor) -> dict[str, Tensor]:
        """Return the weighted loss terms by name, for the scalar class index ``label``."""
        logits, _ = self(bag)
        return {"bag": cross_entropy(logits, label)}
