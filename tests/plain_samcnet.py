"""Reference implementations of SAMCNet and DGCNN, which materialize each edge tensor.

They follow the equations, and use only an encoder's weights. All maps must have one cell count.
"""

import math

import torch
from torch.nn.functional import elu, leaky_relu, one_hot

NEIGHBOR_COUNT = 6


def encode_positions(xy):
    angles = (0, 2 * math.pi / 3, 4 * math.pi / 3)
    scales = [100 ** (index / 4) for index in range(5)]
    projections = [xy[..., 0] * math.cos(angle) + xy[..., 1] * math.sin(angle) for angle in angles]
    phases = torch.stack([projection / scale for projection in projections for scale in scales], -1)
    return torch.cat([phases.sin(), phases.cos()], -1)


def find_neighbors(points, k):
    distances = torch.cdist(points, points).detach()
    distances.diagonal(dim1=1, dim2=2).fill_(-1)
    return distances.topk(k, largest=False).indices


def gather_neighbors(values, graph):
    return values[torch.arange(len(values), device=graph.device)[:, None, None], graph]


def expand_centers(values):
    return values[:, :, None].expand(-1, -1, NEIGHBOR_COUNT, *values.shape[2:])


def apply_edge_layer(layer, edge_inputs):
    edges = layer.linear(torch.cat(edge_inputs, -1))
    return leaky_relu(layer.norm(edges.flatten(0, 2)).view_as(edges), 0.2)


def pool_and_classify(encoder, layer_outputs):
    features = torch.cat(layer_outputs, -1)
    embeddings = encoder.embed(features.flatten(0, 1)).view(*features.shape[:2], -1)
    return encoder.classifier(torch.cat([embeddings.amax(1), embeddings.mean(1)], 1))


def compute_samcnet_logits(encoder, xy, types):
    codes = range(encoder.type_count)
    pairs = [(low, high) for high in codes for low in range(high + 1)]
    pair_table = [
        [pairs.index((min(first, second), max(first, second))) for first in codes]
        for second in codes
    ]
    outputs = []
    for edge_layer, prioritization in zip(encoder.edges, encoder.priorities, strict=True):
        graph = find_neighbors(outputs[-1] if outputs else xy, NEIGHBOR_COUNT)
        features = outputs[-1] if outputs else encode_positions(xy)
        differences = gather_neighbors(features, graph) - expand_centers(features)
        if outputs or encoder.type_vectors is None:
            edge_inputs = [differences, expand_centers(features if outputs else xy)]
        else:
            neighbor_vectors, center_vectors = encoder.type_vectors(types).chunk(2, -1)
            edge_inputs = [
                0.3 * differences,
                gather_neighbors(neighbor_vectors, graph),
                expand_centers(center_vectors),
            ]
        values = prioritization.linear(apply_edge_layer(edge_layer, edge_inputs))
        pair_indices = torch.tensor(pair_table, device=xy.device)[
            expand_centers(types), gather_neighbors(types, graph)
        ]
        pair_indices[:, :, 0] = len(pairs) + types
        weights = leaky_relu(values * prioritization.pairs[pair_indices], 0.2).softmax(2)
        outputs.append(elu(weights * values).mean(2))
    return pool_and_classify(encoder, outputs)


def compute_dgcnn_logits(encoder, xy, types):
    features, outputs = torch.cat([xy / 100, one_hot(types, encoder.type_count)], -1), []
    for edge_layer in encoder.edges:
        graph = find_neighbors(features if outputs else xy, NEIGHBOR_COUNT + 1)[..., 1:]
        differences = gather_neighbors(features, graph) - expand_centers(features)
        features = apply_edge_layer(edge_layer, [differences, expand_centers(features)]).amax(2)
        outputs.append(features)
    return pool_and_classify(encoder, outputs)
