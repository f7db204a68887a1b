"""Encoders and adaptation methods by name, and the losses of one training step.

An encoder is a module in ``encoders`` and an entry in ``ENCODERS``. A method is a module in
``methods`` and an entry in ``METHODS``. ``settings`` lists the same names as choices.
"""

import functools
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from napari_spatialda.nn.encoders.base import Encoder, Widths
from napari_spatialda.nn.encoders.dgcnn import Dgcnn
from napari_spatialda.nn.encoders.samcnet import Samcnet
from napari_spatialda.nn.methods.dann import Dann
from napari_spatialda.nn.methods.defrec import DefRec, PointCloudMixup
from napari_spatialda.nn.methods.gast import DistortionLocation, RotationPrediction, SelfTraining
from napari_spatialda.nn.methods.scpc import Scpc
from napari_spatialda.nn.methods.smum import Smum
from napari_spatialda.nn.methods.task import Batch, EncodedBatch, Task

# Each value takes the number of cell types, the number of classes and the layer widths.
ENCODERS: dict[str, Callable[[int, int, Widths], Encoder]] = {
    "samcnet": Samcnet,
    "samcnet-published": functools.partial(Samcnet, is_published=True),
    "dgcnn": Dgcnn,
}
METHODS: dict[str, tuple[type[Task], ...]] = {
    "none": (),
    "supervised": (),
    "align": (),
    "smum": (Smum,),
    "scpc": (Scpc,),
    "smum+scpc": (Smum, Scpc),
    "dann": (Dann,),
    "defrec+pcm": (DefRec, PointCloudMixup),
    "gast": (RotationPrediction, DistortionLocation, SelfTraining),
}


class Adaptation(nn.Module):
    """An encoder with the auxiliary tasks of one method. It receives no target-domain label.

    With ``gradient_ratio``, the auxiliary losses are rescaled in each step, so that their gradient
    on the pooled embeddings has that ratio to the class loss's.
    """

    def __init__(
        self, encoder: Encoder, tasks: list[Task], gradient_ratio: float | None = None
    ) -> None:
        super().__init__()
        self.gradient_ratio = gradient_ratio
        self.encoder = encoder
        self.tasks: Any = nn.ModuleList(tasks)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the weighted losses of ``batch`` by name.

        ``class`` is the cross-entropy on the source labels, unless a task overrides that key.
        """
        input_maps = [batch.source, batch.target] if self.tasks else [batch.source]
        # Positions require float32, even if the layers run in half precision.
        with torch.autocast(batch.labels.device.type, enabled=False):
            all_task_views = [task.build_views(batch) for task in self.tasks]
        views = [view for task_views in all_task_views for view in task_views.views]
        all_encodings = self.encoder.encode_batches(input_maps + views)
        encodings = iter(all_encodings)
        source = next(encodings)
        target = next(encodings, source)
        encoded_batch = EncodedBatch(batch, source, target, self.encoder.classifier)
        losses = {"class": cross_entropy(self.encoder.classifier(source.pooled), batch.labels)}
        for task, task_views in zip(self.tasks, all_task_views, strict=True):
            encoded_views = list(islice(encodings, len(task_views.views)))
            task_losses = task(encoded_batch, encoded_views, task_views.targets)
            losses |= {name: task.weight * loss for name, loss in task_losses.items()}
        if self.gradient_ratio is None or not self.tasks:
            return losses
        class_loss, embeddings = losses.pop("class"), [item.pooled for item in all_encodings]
        auxiliary_norm = _compute_gradient_norm(torch.stack([*losses.values()]).sum(), embeddings)
        class_norm = _compute_gradient_norm(class_loss, embeddings)
        scale = self.gradient_ratio * class_norm / (auxiliary_norm + 1e-8)
        return {"class": class_loss} | {name: scale * loss for name, loss in losses.items()}


def _compute_gradient_norm(loss: Tensor, inputs: list[Tensor]) -> Tensor:
    gradients = torch.autograd.grad(loss, inputs, retain_graph=True, materialize_grads=True)
    return torch.cat(gradients).norm()
