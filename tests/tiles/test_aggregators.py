"""The aggregators, against their formulas."""

import math
from typing import get_args

import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, pad

from napari_spatialda.settings import TileSettings
from napari_spatialda.tiles.aggregators import AGGREGATORS
from napari_spatialda.tiles.aggregators.clam_sb import ClamSb
from napari_spatialda.tiles.aggregators.transmil import TransMil, compute_pseudoinverse

HEAD_COUNT = 8


def test_registry_keys_equal_the_setting_choices():
    assert tuple(AGGREGATORS) == get_args(TileSettings.model_fields["aggregator"].annotation)


def test_attention_pooling_and_clam_losses_match_their_formulas():
    torch.manual_seed(0)
    network, bag = ClamSb(5, 8, 3).eval(), torch.randn(40, 5)
    embeddings = network.embed(bag)
    branches = network.branches(embeddings)
    attention = network.attend(branches[:, :4].tanh() * branches[:, 4:].sigmoid())[:, 0].softmax(0)
    logits = network.classifier((attention[:, None] * embeddings).sum(0))
    torch.testing.assert_close(network(bag), (logits, attention))
    torch.testing.assert_close(network(bag.flip(0))[0], logits)

    # Columns 2 and 3 are the tile classifier of class 1.
    instance_logits = network.tile_classifiers(embeddings[attention.argsort()])
    log_odds = instance_logits[:, 3] - instance_logits[:, 2]
    margins = torch.cat([-log_odds[-8:], log_odds[:8]]) + 1
    expected_losses = {
        "bag": -0.7 * logits.log_softmax(0)[1],
        "instance": 0.3 * margins.exp().log1p().mean(),
    }
    torch.testing.assert_close(network.compute_losses(bag, torch.tensor(1)), expected_losses)


def compute_reference_nystrom(layer, tokens):
    """Return the output of ``layer`` and the first token's attention, from the full matrix."""
    padding = -len(tokens) % layer.landmark_count
    projections = layer.project(pad(layer.norm(tokens), (0, 0, padding, 0))).chunk(3, dim=1)
    query, key, value = (
        projection.view(len(projection), HEAD_COUNT, -1).transpose(0, 1)
        for projection in projections
    )
    head_width = query.shape[2]
    query_landmarks, key_landmarks = (
        tensor.reshape(HEAD_COUNT, layer.landmark_count, -1, head_width).mean(2)
        for tensor in (query, key)
    )

    def compute_attention(queries, keys):
        return (queries @ keys.mT / head_width**0.5).softmax(-1)

    attention = (
        compute_attention(query, key_landmarks)
        @ compute_pseudoinverse(compute_attention(query_landmarks, key_landmarks))
        @ compute_attention(query_landmarks, key)
    )
    skip_kernels = layer.skip[:, None, :, None]
    skip_outputs = conv2d(value[None], skip_kernels, padding=(16, 0), groups=HEAD_COUNT)[0]
    head_outputs = attention @ value + skip_outputs
    update = layer.merge(head_outputs.transpose(0, 1).flatten(1))[padding:]
    return tokens + update, attention[:, padding, padding:].mean(0)


@pytest.mark.parametrize("tile_count", [1, 50, 300])
def test_transmil_matches_reference_implementation(tile_count):
    torch.manual_seed(0)
    network, bag = TransMil(5, 32, 2).eval(), torch.randn(tile_count, 5)
    embeddings, grid_side = network.embed(bag), math.ceil(tile_count**0.5)
    tokens = torch.cat([network.class_token, embeddings, embeddings[: grid_side**2 - tile_count]])
    tokens, _ = compute_reference_nystrom(network.first, tokens)
    grid = tokens[1:].T.reshape(1, 32, grid_side, grid_side)
    grid = grid + sum(
        layer(pad(grid, [layer.kernel_size[0] // 2] * 4)) for layer in network.pyramid
    )
    tokens = torch.cat([tokens[:1], grid.view(32, -1).T])
    tokens, attention = compute_reference_nystrom(network.second, tokens)
    tile_weights = attention[1 : tile_count + 1].clamp(min=1e-12)
    expected = (network.classifier(tokens[0]), tile_weights / tile_weights.sum())
    torch.testing.assert_close(network(bag), expected, atol=1e-4, rtol=1e-3)


def test_pseudoinverse_matches_exact_inverse():
    torch.manual_seed(0)
    matrix = (4 * torch.eye(6) + torch.rand(6, 6)).softmax(1)
    torch.testing.assert_close(
        compute_pseudoinverse(matrix), matrix.inverse(), atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize("aggregator_name", AGGREGATORS)
def test_aggregator_learns_a_signal_in_a_subset_of_tiles(aggregator_name):
    torch.manual_seed(0)
    network = AGGREGATORS[aggregator_name](4, 16, 2)
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)

    def sample_bag(label):
        bag = torch.randn(30, 4)
        bag[torch.randperm(30)[:6], 0] += 4 * label
        return bag

    for label in [0, 1] * 100:
        optimizer.zero_grad()
        sum(network.compute_losses(sample_bag(label), torch.tensor(label)).values()).backward()
        optimizer.step()
    network.eval()
    is_correct = [network(sample_bag(label))[0].argmax() == label for label in [0, 1] * 20]
    assert np.mean(is_correct) > 0.85
