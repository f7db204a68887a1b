"""Device paths without a device: forward on fake CUDA tensors, and backward on ``meta``.

``FakeTensorMode`` raises when an operator receives tensors of different devices.
"""

import contextlib
from unittest import mock

import numpy as np
import pytest
import torch
from device_checks import TINY_WIDTHS, create_random_maps, use_torch_layout
from torch._subclasses.fake_tensor import FakeTensorMode

from napari_spatialda._utils.optional_imports import import_optional
from napari_spatialda.models.networks.learner import Sampler
from napari_spatialda.models.networks.scorer import NetworkScorer, Subsets, _embed_and_score
from napari_spatialda.nn.adaptation import ENCODERS, METHODS, Adaptation
from napari_spatialda.nn.layout import Layout
from napari_spatialda.nn.layout_selection import compare_layouts
from napari_spatialda.nn.methods.task import Batch
from napari_spatialda.tiles.aggregators import AGGREGATORS


def project_gru_inputs(gru, sequences):
    """Return outputs of the GRU's shape, computed from its inputs and input weights."""
    return (sequences @ gru.weight_ih_l0[: gru.hidden_size].T,)


@pytest.fixture(params=["cuda", "meta"])
def device(request, monkeypatch):
    """Autograd's engine needs a real CUDA context, so gradients are enabled only on ``meta``."""
    # Autocast rejects the device meta, and cuDNN's GRU queries the driver.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(torch.nn.GRU, "forward", project_gru_inputs)
    with FakeTensorMode(), torch.set_grad_enabled(request.param == "meta"):
        yield torch.device(request.param, 0 if request.param == "cuda" else None)


@pytest.fixture(params=["torch", "triton"])
def layout_type(request, device):
    if request.param == "torch":
        yield Layout
        return
    import_optional("torch", "This test")
    triton = pytest.importorskip("triton")
    from napari_spatialda.nn.kernels.cuda.layout import TritonLayout

    def check_arguments(kernel, *arguments, **options):
        assert {value.device for value in arguments if torch.is_tensor(value)} == {device}

    with mock.patch.object(triton.JITFunction, "run", check_arguments):
        yield TritonLayout


def check_loss(network, loss, device):
    assert (loss.device, loss.shape) == (device, ())
    if device.type == "meta":
        loss.backward()
        gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
        assert {gradient.device for gradient in gradients} == {device}


@pytest.mark.parametrize(
    ("encoder_name", "method"),
    [
        ("samcnet", "smum+scpc"),
        ("samcnet", "gast"),
        ("samcnet-published", "dann"),
        ("dgcnn", "defrec+pcm"),
    ],
)
def test_training_and_inference_stay_on_device(encoder_name, method, device, layout_type):
    with device:
        gradient_ratio = 0.3 if (method, device.type) == ("smum+scpc", "meta") else None
        tasks = [task(TINY_WIDTHS) for task in METHODS[method]]
        network = Adaptation(ENCODERS[encoder_name](4, 2, TINY_WIDTHS), tasks, gradient_ratio)
    network.encoder.create_layout = layout_type
    regions = [Subsets(create_random_maps(1, cell_count), []) for cell_count in (8, 9)]
    sampler = Sampler(regions, np.ones(2), device, strata=np.arange(2))
    assert sampler.maps.compute_farthest_order().device == device
    (source, labels), (target, _) = sampler.sample_batch(4), sampler.sample_batch(4)
    losses = network(Batch(source, labels, target, torch.zeros((), device=device)))
    check_loss(network, sum(losses.values()), device)
    with mock.patch("napari_spatialda.models.networks.scorer.select_layout") as select_layout:
        select_layout.return_value = layout_type
        output = _embed_and_score(network.encoder.eval(), source.xy, source.types, source.mask)
    assert (output.device, output.shape) == (device, (4, 2 * TINY_WIDTHS.embedding + 2))


@pytest.mark.parametrize("name", AGGREGATORS)
def test_aggregator_stays_on_device(name, device):
    with device:
        network, bag, label = AGGREGATORS[name](24, 32, 3), torch.randn(300, 24), torch.tensor(1)
    check_loss(network, sum(network.compute_losses(bag, label).values()), device)


@use_torch_layout()
def test_paths_that_read_values_create_no_tensor_on_default_device():
    """Fake tensors have no values. Here a tensor created without ``device=`` is on ``meta``."""
    scorer = NetworkScorer(ENCODERS["samcnet"](4, 2, TINY_WIDTHS).eval(), None)
    region = Subsets(create_random_maps(1, 20), [np.arange(20)])
    expected = scorer.compute_scores([region], False), scorer._attribute_region(region)
    with torch.device("meta"):
        actual = scorer.compute_scores([region], False), scorer._attribute_region(region)
        compare_layouts(Layout, scorer.encoder.train(), region.maps, half_precision=False)
    np.testing.assert_equal(actual, expected)
