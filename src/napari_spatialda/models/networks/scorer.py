"""Inference with a trained network, and attribution of its scores to cells and arrangements."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.learner import Contributions
from napari_spatialda.nn.cuda_graphs import GraphedFunction
from napari_spatialda.nn.devices import lock_device, map_batches, translate_oom_error
from napari_spatialda.nn.encoders.base import NEIGHBOR_COUNT, Encoder, create_default_layout
from napari_spatialda.nn.layout_selection import select_layout
from napari_spatialda.nn.maps import Maps, stack_maps
from napari_spatialda.spatial.neighbors import find_nearest_neighbors

_INTEGRATION_STEP_COUNT = 8
# The allocator maps larger tensors anew each time, which costs more than batching saves.
_CPU_BATCH_CELL_COUNT = 4096
_GPU_BATCH_SIZE = 8
# On a GPU, maps are padded to a multiple of this, so that few CUDA graphs serve all regions.
_GPU_SLOT_MULTIPLE = 256
_MAX_ARRANGEMENT_COUNT = 2000
# An arrangement key holds the center's code in its low bits, and above them a bit set of the
# neighbors' codes.
_CENTER_BIT_COUNT = 8


@dataclass(frozen=True)
class Subsets:
    """A region as one centered map for each subset, and the region's ``rows`` in each."""

    maps: Maps
    rows: list[Ints]

    @classmethod
    def from_rows(cls, xy: Floats, codes: Ints, subset_rows: list[Ints]) -> "Subsets":
        maps = [
            Maps(
                torch.tensor(xy[rows] - xy[rows].mean(axis=0), dtype=torch.float32)[None],
                torch.tensor(codes[rows], dtype=torch.long)[None],
                torch.ones(1, len(rows), dtype=torch.bool),
            )
            for rows in subset_rows
        ]
        return cls(stack_maps(maps), subset_rows)

    def compute_arrangement_keys(self) -> tuple[Ints, Ints]:
        """Return each cell's arrangement key, and the rows of its neighbors within its subset."""
        cell_count, neighbor_count = sum(len(rows) for rows in self.rows), NEIGHBOR_COUNT - 1
        codes = np.empty(cell_count, np.intp)
        neighbors = np.empty((cell_count, neighbor_count), np.intp)
        for rows, xy, types in zip(self.rows, self.maps.xy, self.maps.types, strict=True):
            codes[rows] = types[: len(rows)].numpy()
            neighbors[rows] = rows[find_nearest_neighbors(xy[: len(rows)].numpy(), neighbor_count)]
        neighbor_bits = np.bitwise_or.reduce(1 << codes[neighbors], axis=1)
        return neighbor_bits << _CENTER_BIT_COUNT | codes, neighbors

    def find_arrangement_cells(self, arrangement: Arrangement) -> Ints:
        """Return the rows of the centers of ``arrangement`` and of their neighbors."""
        keys, neighbors = self.compute_arrangement_keys()
        center_rows = np.flatnonzero(keys == _encode_arrangement(arrangement))
        return np.union1d(center_rows, neighbors[center_rows])


def _encode_arrangement(arrangement: Arrangement) -> int:
    center, neighbors, *_ = arrangement
    return sum(1 << code for code in neighbors) << _CENTER_BIT_COUNT | center


def _decode_arrangement(key: int) -> Arrangement:
    neighbor_bits, center = divmod(key, 1 << _CENTER_BIT_COUNT)
    codes = range(neighbor_bits.bit_length())
    return Arrangement(center, tuple(code for code in codes if neighbor_bits & (1 << code)))


@torch.inference_mode()
def _embed_and_score(encoder: Encoder, xy: Tensor, types: Tensor, mask: Tensor) -> Tensor:
    """Return each map's embedding followed by its class scores."""
    maps = Maps(xy, types, mask)
    embeddings = encoder(maps, select_layout(encoder, maps)(mask)).pooled
    return torch.cat([embeddings, encoder.classifier(embeddings)], dim=1)


class NetworkScorer:
    """A region's score is the mean over its subsets. ``in_target`` has no effect."""

    def __init__(self, encoder: Encoder, prepare: Callable[[Cells], Subsets]) -> None:
        self.encoder = encoder
        self._prepare = prepare
        self._device = next(encoder.parameters()).device
        self._embedding_width = 2 * encoder.widths.embedding
        self._forward = GraphedFunction(functools.partial(_embed_and_score, encoder), self._device)

    @translate_oom_error()
    def compute_scores(self, inputs: Sequence[Subsets], in_target: bool) -> Floats:
        # One region at a time, so that rounding does not depend on the rest of the batch.
        return np.concatenate([self.compute_batch_scores([region]) for region in inputs])

    def compute_batch_scores(self, inputs: Sequence[Subsets]) -> Floats:
        """Return the class scores, with the subsets of all ``inputs`` batched together."""
        return self._compute_region_means(inputs)[:, self._embedding_width :]

    @translate_oom_error()
    def compute_embeddings(self, inputs: Sequence[Subsets], in_target: bool) -> Floats:
        return self._compute_region_means(inputs)[:, : self._embedding_width]

    def compute_evidence(self, cells: Cells, in_target: bool) -> Floats:
        return self._attribute_region(self._prepare(cells))

    def compute_contributions(self, inputs: Sequence[Subsets], in_target: bool) -> Contributions:
        """Sum the cells' attributions by their type and the set of their neighbors' types."""
        region_keys = [region.compute_arrangement_keys()[0] for region in inputs]
        keys, key_counts = np.unique(np.concatenate(region_keys), return_counts=True)
        keys = np.sort(keys[np.argsort(-key_counts, kind="stable")[:_MAX_ARRANGEMENT_COUNT]])
        scores, abundances = [], []
        for region, cell_keys in zip(inputs, region_keys, strict=True):
            is_listed = np.isin(cell_keys, keys)
            columns = np.searchsorted(keys, cell_keys[is_listed])
            attributions = self._attribute_region(region)[is_listed]
            scores.append([np.bincount(columns, values, len(keys)) for values in attributions.T])
            abundances.append(np.bincount(columns, minlength=len(keys)) / len(cell_keys))
        arrangements = [_decode_arrangement(key) for key in keys.tolist()]
        return Contributions(arrangements, np.swapaxes(scores, 1, 2), np.array(abundances))

    def _compute_region_means(self, inputs: Sequence[Subsets]) -> Floats:
        """Average ``_embed_and_score`` by region. Batches are halved until they fit in memory."""
        maps = stack_maps([region.maps for region in inputs]) if len(inputs) > 1 else inputs[0].maps
        batch_size = _GPU_BATCH_SIZE
        if self._device.type == "cpu":
            batch_size = max(_CPU_BATCH_CELL_COUNT // maps.slot_count, 1)
        elif padding := -maps.slot_count % _GPU_SLOT_MULTIPLE:
            maps = maps.pad_slots(maps.slot_count + padding)
        outputs = np.concatenate(list(map_batches(self._evaluate_batch, maps, batch_size)))
        end_indices = np.cumsum([len(region.maps) for region in inputs])
        region_outputs = np.split(outputs, end_indices[:-1])
        return np.stack([output.mean(axis=0, dtype=np.float64) for output in region_outputs])

    def _evaluate_batch(self, maps: Maps) -> Floats:
        with lock_device(self._device):
            return self._forward(maps.xy, maps.types, maps.mask).cpu().numpy()

    @translate_oom_error()
    @torch.enable_grad()
    def _attribute_region(self, region: Subsets) -> Floats:
        """Return the attribution of each cell of ``region``, as (cells, classes)."""
        subset_count = len(region.maps)
        with lock_device(self._device):
            attributions = [
                self._attribute_map(region.maps[index : index + 1]) for index in range(subset_count)
            ]
        return np.concatenate(attributions)[np.argsort(np.concatenate(region.rows))] / subset_count

    def _attribute_map(self, maps: Maps) -> Floats:
        """Return the integrated gradients of one map, on the edge convolutions' outputs h.

        With a zero baseline they are h ∫₀¹ ∇f(αh) dα, here by the midpoint rule (Sundararajan,
        Taly and Yan 2017, "Axiomatic attribution for deep networks").
        """
        maps = maps.to(self._device)
        with torch.no_grad():
            layout = select_layout(self.encoder, maps)(maps.mask)
            activations = self.encoder(maps, layout).cells[maps.mask]
        steps = torch.arange(_INTEGRATION_STEP_COUNT, device=activations.device)
        alphas = (steps + 0.5) / _INTEGRATION_STEP_COUNT
        path = (alphas[:, None, None] * activations).requires_grad_()
        layout = create_default_layout(
            maps.mask.new_ones(_INTEGRATION_STEP_COUNT, len(activations))
        )
        scores = self.encoder.classifier(self.encoder.pool(path.flatten(0, 1), layout))
        gradients = [
            torch.autograd.grad(score, path, retain_graph=True)[0].mean(dim=0)
            for score in scores.sum(dim=0)
        ]
        return (torch.stack(gradients) * activations).sum(dim=2).T.cpu().numpy()
