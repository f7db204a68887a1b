"""Adaptive batch normalization: the statistics of a trained encoder, refitted to other maps.

Li, Wang, Shi, Liu and Hou (2016), "Revisiting Batch Normalization for Practical Domain
Adaptation", arXiv:1603.04779.
"""

from collections.abc import Iterable

import torch
from torch import nn

from napari_spatialda.nn.encoders.base import Encoder
from napari_spatialda.nn.maps import Maps


@torch.no_grad()
def refit_batch_norms(encoder: Encoder, batches: Iterable[Maps]) -> None:
    """Set the running statistics of ``encoder`` to those of ``batches``, and leave it in eval mode.

    The classifier's statistics come from all maps at once, because one batch has too few.
    """
    momenta = {
        norm: norm.momentum for norm in encoder.modules() if isinstance(norm, nn.BatchNorm1d)
    }
    encoder.eval()
    embeddings = []
    for index, maps in enumerate(batches):
        for norm in momenta:
            norm.train().momentum = 1 / (index + 1)
        embeddings.append(encoder(maps).pooled)
    for norm in momenta:
        norm.momentum = 1
    encoder.classifier(torch.cat(embeddings))
    for norm, momentum in momenta.items():
        norm.eval().momentum = momentum
