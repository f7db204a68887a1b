"""DANN: a domain classifier behind a gradient reversal layer.

Ganin et al. (2016), "Domain-Adversarial Training of Neural Networks", JMLR.
"""

from torch import Tensor
from torch.nn.functional import cross_entropy

from napari_spatialda.nn.encoders.base import EncodedMaps, Widths, build_task_head
from napari_spatialda.nn.methods.task import EncodedBatch, Task, concatenate_groups


class Dann(Task):
    """The cross-entropy of the domain, whose gradient reaches the encoder multiplied by −λ.

    λ = 2 / (1 + exp(−10 p)) − 1 = tanh(5 p) rises from 0 with the training progress p, so an
    untrained domain classifier does not affect the encoder.
    """

    def __init__(self, widths: Widths) -> None:
        super().__init__(widths)
        self.head = build_task_head(2 * widths.embedding, widths, 2)

    def forward(
        self, encoded: EncodedBatch, views: list[EncodedMaps], targets: tuple[Tensor, ...]
    ) -> dict[str, Tensor]:
        embeddings, domains = concatenate_groups([encoded.source.pooled, encoded.target.pooled])
        reversal_scale = (5 * encoded.batch.progress).tanh()
        # The value equals embeddings, and the derivative is -reversal_scale.
        head_input = embeddings.detach() - reversal_scale * (embeddings - embeddings.detach())
        return {"domain": cross_entropy(self.head(head_input), domains)}
