"""CLAM-SB: gated attention with an instance-level clustering loss.

Reference: Lu, Williamson, Chen, Chen, Barbieri and Mahmood (2021), Nature Biomedical Engineering
5, 555-570.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from napari_spatialda.tiles.aggregators.abmil import Abmil

_BAG_LOSS_WEIGHT = 0.7
# The maximum number of positive instances, and of negative instances, in a bag.
_MAX_INSTANCE_COUNT = 8


class ClamSb(Abmil):
    """ABMIL with a binary tile classifier for each class.

    The tiles with the highest attention are the positive instances of the slide's class, and
    those with the lowest are the negative instances.
    """

    def __init__(self, input_width: int, hidden_width: int, class_count: int) -> None:
        super().__init__(input_width, hidden_width, class_count)
        self.tile_classifiers = nn.Linear(hidden_width, 2 * class_count)

    def compute_losses(self, bag: Tensor, label: Tensor) -> dict[str, Tensor]:
        embeddings = self.embed(bag)
        logits, attention = self.pool_tiles(embeddings)
        instance_count = max(min(_MAX_INSTANCE_COUNT, len(bag) // 2), 1)
        instance_rows = torch.cat(
            [attention.topk(instance_count).indices, (-attention).topk(instance_count).indices]
        )
        instance_logits = self.tile_classifiers(embeddings[instance_rows])
        logits_by_class = instance_logits.view(2 * instance_count, -1, 2)
        is_positive = torch.arange(2 * instance_count, device=bag.device) < instance_count
        bag_loss = cross_entropy(logits, label)
        instance_loss = _compute_smooth_svm_loss(
            logits_by_class.index_select(1, label[None])[:, 0], is_positive.long()
        )
        return {
            "bag": _BAG_LOSS_WEIGHT * bag_loss,
            "instance": (1 - _BAG_LOSS_WEIGHT) * instance_loss,
        }


def _compute_smooth_svm_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the smooth top-1 SVM loss at margin and temperature 1, averaged over the rows.

    For a row s of ``logits`` with the label y, it is log sum_k exp(s_k + [k != y]) - s_y.

    Reference: Berrada, Zisserman and Kumar (2018), "Smooth loss functions for deep top-k
    classification", ICLR.
    """
    return cross_entropy(logits + 1 - one_hot(labels, logits.shape[1]), labels)
