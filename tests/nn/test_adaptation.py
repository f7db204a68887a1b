"""Each loss against its closed form, and the training of each auxiliary head."""

import math
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from napari_spatialda.nn.adaptation import ENCODERS, METHODS, Adaptation
from napari_spatialda.nn.batch_norms import refit_batch_norms
from napari_spatialda.nn.encoders.base import EncodedMaps, Widths
from napari_spatialda.nn.maps import Maps, stack_maps
from napari_spatialda.nn.methods import dann, defrec, gast, scpc, smum
from napari_spatialda.nn.methods.task import (
    Batch,
    EncodedBatch,
    sample_indices,
    sample_symmetric_beta,
)
from napari_spatialda.settings import EncoderName, MethodName

CELL_COUNT = 96
WIDTHS = Widths((24, 8, 8, 8), 32, (32, 32), dropout=0)


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def create_wedge_maps(map_count, cell_count, types):
    """Return maps with a skewed principal axis, whose cells have one of ``types``."""
    radii = torch.rand(map_count, cell_count).sqrt()
    xy = torch.stack([120 * radii, 50 * radii * (torch.rand(map_count, cell_count) - 0.5)], dim=2)
    codes = torch.tensor(types)[torch.randint(len(types), (map_count, cell_count))]
    return Maps(xy, codes, torch.ones(map_count, cell_count, dtype=torch.bool)).center_positions()


def create_square_maps(map_count, cell_count, types):
    maps = create_wedge_maps(map_count, cell_count, types)
    return Maps(torch.rand_like(maps.xy) * 100, maps.types, maps.mask).center_positions()


def wrap_embeddings(*rows):
    return EncodedMaps(None, None, torch.tensor(rows, dtype=torch.float32))


def create_encoded_batch(source=None, target=None, labels=(), progress=1.0):
    batch = Batch(None, torch.tensor(labels), None, torch.tensor(progress))
    return EncodedBatch(batch, source, target, nn.Identity())


def compute_nll(logits, label):
    return math.log(sum(map(math.exp, logits))) - logits[label]


def test_smum_losses_match_closed_form():
    task = smum.Smum(WIDTHS)
    task.real_head = task.origin_head = task.share_head = nn.Identity()
    views = [
        wrap_embeddings([1, 0, 2]),
        wrap_embeddings([2, 1, 0]),
        wrap_embeddings([0.5, 0, 0]),
        wrap_embeddings([-1, 0, 3]),
    ]
    losses = task(None, views, (torch.tensor([0.8]),))
    probabilities = [1 / (1 + math.exp(-logit)) for logit in (1, 2, 0.5, -1)]
    assert losses["mix"] == pytest.approx(
        -np.mean(np.log([probabilities[0], probabilities[1], 1 - probabilities[2]]))
    )
    assert losses["mask"] == pytest.approx(
        np.mean([compute_nll([1, 0, 2], 0), compute_nll([2, 1, 0], 1), compute_nll([-1, 0, 3], 2)])
    )
    assert losses["source_fraction"] == pytest.approx(
        -0.8 * math.log(probabilities[3]) - 0.2 * math.log(1 - probabilities[3])
    )


def test_interpolation_weights_positions_and_types():
    source, target = create_square_maps(1, 4000, [0]), create_square_maps(1, 4000, [1])
    mixed = smum.interpolate_maps(source, target, torch.tensor([0.7]))
    torch.testing.assert_close(mixed.xy, 0.7 * source.xy + 0.3 * target.xy)
    assert (mixed.types == 0).float().mean() == pytest.approx(0.7, abs=0.03)


def test_smum_views_have_equal_cell_counts_and_correct_source_fraction():
    source = stack_maps(
        [create_square_maps(1, cell_count, [0]) for cell_count in (40, 300, 90, 60) * 2]
    )
    target = stack_maps(
        [create_square_maps(1, cell_count, [1]) for cell_count in (200, 50, 90, 400) * 2]
    )
    task_views = smum.Smum(WIDTHS).build_views(Batch(source, None, target, 0))
    assert all(view.counts.equal(task_views.views[0].counts) for view in task_views.views)
    masked = task_views.views[3]
    torch.testing.assert_close(
        task_views.targets[0], ((masked.types == 0) & masked.mask).sum(1) / masked.counts
    )
    assert ((task_views.targets[0] > 0) & (task_views.targets[0] < 1)).any()


@pytest.mark.parametrize("alpha", [0.5, 1, 2])
def test_beta_samples_match_distribution(alpha):
    samples = sample_symmetric_beta(alpha, create_square_maps(5000, 1, [0]))
    assert stats.kstest(samples, stats.beta(alpha, alpha).cdf).pvalue > 0.01


def test_index_frequencies_match_weights():
    indices = sample_indices(torch.tensor([1.0, 0, 3, 6]).expand(20_000, -1))
    assert (indices.bincount() / 20_000).tolist() == pytest.approx([0.1, 0, 0.3, 0.6], abs=0.01)


def test_info_nce_matches_closed_form():
    predicted, positives, negatives = torch.randn(3, 2, 3, 5)
    cosine = nn.CosineSimilarity(dim=0)
    expected = [
        compute_nll(
            [cosine(prediction, candidate) / 0.3 for candidate in (positive, *negatives[domain])], 0
        )
        for domain in range(2)
        for prediction, positive in zip(predicted[domain], positives[domain], strict=True)
    ]
    assert scpc.compute_info_nce(predicted, positives, negatives, 0.3) == pytest.approx(
        np.mean(expected), rel=1e-5
    )


def test_dann_reverses_the_gradient():
    task = dann.Dann(WIDTHS)
    task.head = nn.Identity()
    source, target = wrap_embeddings([2, 0]), wrap_embeddings([1, 3])
    source.pooled.requires_grad_()
    loss = task(create_encoded_batch(source, target, progress=0.2), [], ())["domain"]
    loss.backward()
    assert loss.item() == pytest.approx((compute_nll([2, 0], 0) + compute_nll([1, 3], 1)) / 2)
    unreversed_gradient = (1 / (1 + math.exp(-2)) - 1) / 2
    assert source.pooled.grad[0, 0] == pytest.approx(-math.tanh(1) * unreversed_gradient, rel=1e-5)


def test_chamfer_distance_excludes_masked_points():
    predicted_xy = torch.tensor([[[0.0, 0], [4, 0], [9, 9]]])
    target_xy = torch.tensor([[[0.0, 1], [0, 2], [4, 0]]])
    assert defrec.compute_chamfer_distance(
        predicted_xy, target_xy, torch.tensor([[True, True, False]])
    ) == pytest.approx((1 + 17) / 2 + (1 + 4) / 2)


def test_mixup_label_weights_match_cell_fractions():
    task = defrec.PointCloudMixup(WIDTHS)
    source = stack_maps([create_square_maps(1, 50, [index % 2]) for index in range(8)])
    labels = torch.arange(8) % 2
    task_views = task.build_views(Batch(source, labels, source, 0))
    (mixed,), (fractions, second_labels) = task_views.views, task_views.targets
    positive_fractions = ((mixed.types == 1) & mixed.mask).sum(1) / mixed.counts
    torch.testing.assert_close(
        positive_fractions, fractions * labels + (1 - fractions) * second_labels
    )
    loss = task(
        create_encoded_batch(labels=[0]),
        [wrap_embeddings([2, 1])],
        (torch.tensor([0.3]), torch.tensor([1])),
    )
    assert loss["class"] == pytest.approx(
        0.3 * compute_nll([2, 1], 0) + 0.7 * compute_nll([2, 1], 1)
    )


def test_gast_losses_match_closed_form():
    rotation, distortion = gast.RotationPrediction(WIDTHS), gast.DistortionLocation(WIDTHS)
    rotation.head = distortion.head = nn.Identity()
    logits = [1, 0, 2, 0, 0, 3, 1, 0, 2]
    actual = rotation(None, [wrap_embeddings(logits[:8])], (torch.tensor([[2, 0]]),))["rotation"]
    assert actual == pytest.approx((compute_nll(logits[:4], 2) + compute_nll(logits[4:8], 0)) / 2)
    assert distortion(None, [wrap_embeddings(logits)], (torch.tensor([5]),))[
        "distortion"
    ] == pytest.approx(compute_nll(logits, 5))
    target, self_training = wrap_embeddings([0, 3], [0.2, 0]), gast.SelfTraining(WIDTHS)
    assert self_training(create_encoded_batch(target=target), [], ())[
        "self-training"
    ] == pytest.approx(compute_nll([0, 3], 1) / 2)
    assert (
        self_training(create_encoded_batch(target=target, progress=0.1), [], ())["self-training"]
        == 0
    )


def test_collapse_moves_one_grid_square_to_its_center():
    maps = create_square_maps(1, 900, [0])
    collapsed, is_moved = maps.collapse_grid_square(torch.tensor([2]))
    x, y = (maps.xy / maps.half_size)[0].T
    assert is_moved[0].equal((x < -1 / 3) & (y >= 1 / 3))
    assert collapsed.xy[~is_moved].equal(maps.xy[~is_moved])
    assert (collapsed.xy / maps.half_size)[is_moved].mean(0).tolist() == pytest.approx(
        [-2 / 3, 2 / 3], abs=0.03
    )


def compute_identity_reconstruction_loss():
    torch.manual_seed(0)
    maps = create_square_maps(500, CELL_COUNT, [0])
    collapsed, is_moved = maps.collapse_grid_square(torch.randint(9, (500,)))
    return defrec.compute_chamfer_distance(
        collapsed.xy / maps.half_size, maps.xy / maps.half_size, is_moved
    ).item()


@pytest.mark.parametrize(
    ("task", "create_maps", "baseline_losses"),
    [
        # The baselines are the losses of the best predictions that ignore the input.
        (
            smum.Smum,
            create_square_maps,
            {"mix": 0.637, "mask": math.log(3), "source_fraction": 0.58},
        ),
        (scpc.Scpc, create_square_maps, {"scpc": math.log(9)}),
        (dann.Dann, create_square_maps, {"domain": math.log(2)}),
        (
            defrec.DefRec,
            create_square_maps,
            {"reconstruction": compute_identity_reconstruction_loss()},
        ),
        (gast.RotationPrediction, create_wedge_maps, {"rotation": math.log(4)}),
        (gast.DistortionLocation, create_square_maps, {"distortion": math.log(9)}),
    ],
)
def test_auxiliary_head_reduces_task_loss(task, create_maps, baseline_losses):
    network = Adaptation(ENCODERS["dgcnn"](2, 2, WIDTHS), [task(WIDTHS)])
    labels = torch.zeros(8, dtype=torch.long)
    optimizer, history = torch.optim.Adam(network.parameters(), 6e-3), []
    for _ in range(400 if task is gast.DistortionLocation else 200):
        losses = network(
            Batch(
                create_maps(8, CELL_COUNT, [0]),
                labels,
                create_maps(8, CELL_COUNT, [1]),
                torch.tensor(0.0),
            )
        )
        optimizer.zero_grad()
        sum(losses[name] for name in baseline_losses).backward()
        optimizer.step()
        history.append([losses[name].item() / task.weight for name in baseline_losses])
    final_losses = dict(zip(baseline_losses, np.mean(history[-30:], axis=0), strict=True))
    assert all(final_losses[name] < 0.92 * loss for name, loss in baseline_losses.items()), (
        final_losses
    )


def test_auxiliary_gradient_has_the_set_ratio():
    encoder = ENCODERS["samcnet"](4, 2, WIDTHS)
    network = Adaptation(encoder, [smum.Smum(WIDTHS), scpc.ProjectedScpc(WIDTHS)], 0.3)
    outputs = []
    encoder.register_forward_hook(lambda _module, _inputs, output: outputs.append(output.pooled))
    source, target = (create_square_maps(4, 40, types) for types in ([0, 1], [2, 3]))
    losses = network(Batch(source, torch.arange(4) % 2, target, torch.tensor(0.0)))
    class_gradient, auxiliary_gradient = (
        torch.autograd.grad(loss, outputs, retain_graph=True)[0]
        for loss in (losses.pop("class"), sum(losses.values()))
    )
    assert (auxiliary_gradient.norm() / class_gradient.norm()).item() == pytest.approx(0.3, 1e-3)


def test_refitted_batch_norms_standardize_the_new_maps():
    encoder = ENCODERS["samcnet"](4, 2, replace(WIDTHS, classifier="linear"))
    encoder(create_square_maps(8, 40, [0, 1]))
    weights = nn.utils.parameters_to_vector(encoder.parameters())
    target = create_square_maps(32, 200, [2, 3])
    refit_batch_norms(encoder, [target])
    normalized = encoder.classifier[:2](encoder(target).pooled)
    assert normalized.mean(dim=0).abs().max() < 0.1
    assert normalized.std(dim=0).median().item() == pytest.approx(1, abs=0.1)
    assert torch.equal(nn.utils.parameters_to_vector(encoder.parameters()), weights)
    assert not any(module.training for module in encoder.modules())


def test_registries_match_setting_choices():
    # The default model and "auto" have no network.
    assert set(ENCODERS) == set(get_args(EncoderName)) - {"arrangements"}
    assert set(METHODS) == set(get_args(MethodName)) - {"auto"}
