"""Writes a small FLUX transformer as a GGUF file."""

import gguf
import torch
from diffusers import FluxTransformer2DModel

import ggufmm
from tests.integrations.llm_files import write
from tests.integrations.support import randn


def write_flux(path, config_folder):
    """Returns the dense model with the file's values."""
    torch.manual_seed(0)
    sizes = {"attention_head_dim": 32, "num_attention_heads": 2, "joint_attention_dim": 64, "pooled_projection_dim": 64}
    model = FluxTransformer2DModel(
        in_channels=16, num_layers=1, num_single_layers=1, axes_dims_rope=(8, 12, 12), **sizes
    )
    tensors, kind = {}, gguf.GGMLQuantizationType.Q4_0
    for name, values in model.state_dict().items():
        tensors[name] = values.numpy()
        if values.ndim == 2 and values.shape[1] % 32 == 0:
            tensors[name] = ggufmm.from_bytes(gguf.quantize(values.numpy(), kind), kind, values.shape)
            values.copy_(torch.from_numpy(ggufmm.dequantize(tensors[name])))
    write(path, "flux", {}, tensors)
    model.save_config(config_folder)
    return model.eval()


@torch.no_grad()
def denoise(model):
    shapes = {"hidden_states": (1, 6, 16), "encoder_hidden_states": (1, 2, 64), "pooled_projections": (1, 64)}
    shapes |= {"timestep": (1,), "img_ids": (6, 3), "txt_ids": (2, 3)}
    inputs = {name: randn(*shape, device=model.device, dtype=model.dtype) for name, shape in shapes.items()}
    return model(**inputs | {"timestep": torch.full_like(inputs["timestep"], 0.5)}).sample
