"""ABMIL: multiple-instance learning with gated attention.

Reference: Ilse, Tomczak and Welling (2018), "Attention-based deep multiple instance learning",
ICML.
"""

from torch import Tensor, nn

from napari_spatialda.tiles.aggregators.base import Aggregator

_DROPOUT_PROBABILITY = 0.25


class Abmil(Aggregator):
    """Classify sum_i a_i h_i, where a = softmax(w' (tanh(V h) * sigmoid(U h))) over the tiles."""

    def __init__(self, input_width: int, hidden_width: int, class_count: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(input_width, hidden_width), nn.ReLU())
        # V and U are stacked, so that one matrix product computes both branches.
        self.branches = nn.Linear(hidden_width, hidden_width)
        self.attend = nn.Linear(hidden_width // 2, 1)
        self.classifier = nn.Sequential(
            nn.Dropout(_DROPOUT_PROBABILITY), nn.Linear(hidden_width, class_count)
        )

    def forward(self, bag: Tensor) -> tuple[Tensor, Tensor]:
        return self.pool_tiles(self.embed(bag))

    def pool_tiles(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and the attention weights of ``embeddings``, (tiles, hidden width)."""
        value, gate = self.branches(embeddings).chunk(2, dim=1)
        attention = self.attend(value.tanh() * gate.sigmoid())[:, 0].float().softmax(dim=0)
        return self.classifier((attention[None] @ embeddings)[0]), attention
