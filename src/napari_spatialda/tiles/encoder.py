"""A frozen timm model that embeds tiles."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda.nn.devices import (
    get_autocast_context,
    get_device_name,
    lock_device,
    map_batches,
    select_device,
    translate_oom_error,
)
from napari_spatialda.tiles.embedding_spec import normalize_encoder_name

if TYPE_CHECKING:
    from napari_spatialda.settings import Device

_SWIGLU_KWARGS = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
# Keywords of timm.create_model for the models whose hub configuration omits the architecture. The
# keys are results of normalize_encoder_name.
_ARCHITECTURE_KWARGS: dict[str, dict[str, Any]] = {
    "virchow": _SWIGLU_KWARGS,
    "virchow2": _SWIGLU_KWARGS,
    "h0mini": _SWIGLU_KWARGS,
    "hoptimus0": {"init_values": 1e-5},
    "hoptimus1": {"init_values": 1e-5},
    "uni": {"init_values": 1e-5, "dynamic_img_size": True},
    "uni2": {
        "img_size": 224,
        "patch_size": 14,
        "embed_dim": 1536,
        "depth": 24,
        "num_heads": 24,
        "reg_tokens": 8,
        "no_embed_class": True,
        "dynamic_img_size": True,
        "init_values": 1e-5,
        "mlp_ratio": 5.33334,
        **_SWIGLU_KWARGS,
    },
}
# The models whose card takes the class token alone, although they return all tokens.
_CLASS_TOKEN_ENCODERS = ("h0mini",)


class TileEncoder:
    """The pretrained timm model ``model_name``, for tiles of ``tile_pixels`` on a side."""

    def __init__(self, model_name: str, device: "Device", tile_pixels: int) -> None:
        self.device = select_device(device)
        self.device_name = get_device_name(self.device)
        location = model_name.removeprefix("hf-hub:")
        self._encoder_key = normalize_encoder_name(Path(location).name)
        architecture_kwargs = _ARCHITECTURE_KWARGS.get(self._encoder_key, {})
        try:
            # timm initializes the weights from the global generator before it loads them.
            with torch.random.fork_rng(devices=[]):
                network = timm.create_model(
                    _add_source_prefix(location),
                    pretrained=True,
                    num_classes=0,
                    **architecture_kwargs,
                )
        # The hub client raises many exception types, which all need the same handling.
        except Exception as error:
            raise InputError(
                f"model='{model_name}' cannot be loaded "
                f"({str(error).strip().splitlines()[0][:200]}). Check its name or directory; a "
                "gated model needs access and 'hf auth login'."
            ) from error
        data_config = timm.data.resolve_model_data_config(network)
        self.input_pixels = tile_pixels
        is_resizable = architecture_kwargs.get("dynamic_img_size")
        if network.pretrained_cfg.get("fixed_input_size") and not is_resizable:
            self.input_pixels = data_config["input_size"][-1]
        with translate_oom_error(), lock_device(self.device):
            self.network = network.eval().to(self.device)
            self.mean = torch.tensor(data_config["mean"], device=self.device).view(3, 1, 1)
            self.std = torch.tensor(data_config["std"], device=self.device).view(3, 1, 1)

    @translate_oom_error()
    @torch.inference_mode()
    def __call__(self, pixels: NDArray[np.uint8]) -> Floats:
        """Return the embeddings, (tiles, width), of ``pixels``, (tiles, 3, side, side)."""
        with lock_device(self.device):
            return np.concatenate(list(map_batches(self._embed_batch, pixels, len(pixels))))

    def _embed_batch(self, pixels: NDArray[np.uint8]) -> Floats:
        images = torch.from_numpy(pixels).to(self.device) / 255
        if images.shape[-1] != self.input_pixels:
            input_shape = (self.input_pixels, self.input_pixels)
            images = interpolate(images, input_shape, mode="bilinear", antialias=True)
        images = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        # On CUDA, half precision enables the tensor cores.
        with get_autocast_context(self.device, self.device.type == "cuda"):
            return self._pool_output(self.network(images).float()).cpu().numpy()

    def _pool_output(self, output: Tensor) -> Tensor:
        """Return one vector for each tile, from a vector, from tokens or from a feature map.

        Tokens are pooled as the model cards of Virchow and Virchow2 say: the class token, then the
        mean of the patch tokens, without the register tokens.
        """
        if output.ndim == 2:
            return output
        if output.ndim == 4:
            is_channels_last = getattr(self.network, "output_fmt", None) == "NHWC"
            return output.mean(dim=(1, 2) if is_channels_last else (2, 3))
        if self._encoder_key in _CLASS_TOKEN_ENCODERS:
            return output[:, 0]
        patch_mean = output[:, getattr(self.network, "num_prefix_tokens", 0) :].mean(dim=1)
        if getattr(self.network, "cls_token", None) is None:
            return patch_mean
        return torch.cat([output[:, 0], patch_mean], dim=1)


def _add_source_prefix(location: str) -> str:
    """Return timm's name for ``location``: a directory, a hub repository or a registered model."""
    if Path(location).is_dir():
        return f"local-dir:{location}"
    return f"hf-hub:{location}" if "/" in location else location
