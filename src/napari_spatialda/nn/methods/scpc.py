"""Spatial contrastive predictive coding (SCPC).

Equation 4.6 of "Spatially-Delineated Domain-Adapted AI Classification: An Application for
Oncology Data".
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from napari_spatialda.nn.encoders.base import EncodedMaps, Widths, build_task_head
from napari_spatialda.nn.methods.task import EncodedBatch, Task


class Scpc(Task):
    """A GRU predicts each map's embedding from the preceding maps of the same place-type.

    The maps of the other place-type are the negatives.
    """

    weight = 0.03
    temperature = 0.1

    def __init__(self, widths: Widths) -> None:
        super().__init__(widths)
        self.context = nn.GRU(2 * widths.embedding, widths.head[1], batch_first=True)
        self.predict = nn.Linear(widths.head[1], 2 * widths.embedding)
        self.project: nn.Module = nn.Identity()

    def forward(
        self, encoded: EncodedBatch, views: list[EncodedMaps], targets: tuple[Tensor, ...]
    ) -> dict[str, Tensor]:
        sequences = torch.stack([encoded.source.pooled, encoded.target.pooled]).float()
        with torch.autocast(sequences.device.type, enabled=False):
            sequences = self.project(sequences)
            predictions = self.predict(self.context(sequences[:, :-1])[0])
            positives, negatives = sequences[:, 1:], sequences.flip(0)
            return {"scpc": compute_info_nce(predictions, positives, negatives, self.temperature)}


class ProjectedScpc(Scpc):
    """SCPC behind a projection head, so that the embedding itself need not separate place-types.

    Chen, Kornblith, Norouzi and Hinton (2020), "A Simple Framework for Contrastive Learning of
    Visual Representations", ICML.
    """

    def __init__(self, widths: Widths) -> None:
        super().__init__(widths)
        self.project = build_task_head(2 * widths.embedding, widths, 2 * widths.embedding)


def compute_info_nce(
    predictions: Tensor, positives: Tensor, negatives: Tensor, temperature: float
) -> Tensor:
    """Return the mean of −log(exp(s₊ / τ) / (exp(s₊ / τ) + Σ exp(s₋ / τ))); τ is ``temperature``.

    s₊ is a prediction's cosine similarity with its positive, and s₋ that with each of the negatives
    in its row. The tensors are (place-types, maps, width). Van den Oord, Li and Vinyals (2018),
    "Representation Learning with Contrastive Predictive Coding", arXiv:1807.03748.
    """
    predictions, positives, negatives = (
        normalize(embeddings, dim=2) for embeddings in (predictions, positives, negatives)
    )
    positive_similarities = (predictions * positives).sum(dim=2, keepdim=True)
    logits = torch.cat([positive_similarities, predictions @ negatives.mT], dim=2) / temperature
    return -logits.log_softmax(dim=2)[..., 0].mean()
