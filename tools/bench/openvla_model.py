"""OpenVLA's architecture from timm's towers and transformers' Llama, under the published names."""

from typing import Any

import timm
import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

TOWERS = {
    "featurizer": "vit_large_patch14_reg4_dinov2.lvd142m",
    "fused_featurizer": "vit_so400m_patch14_siglip_224",
}
PICTURE, PATCHES, ACTION = 224, 256, 7


class OpenVla(nn.Module):
    """The arguments are those of Sinew's --policy.sizes. By default it has the published size."""

    def __init__(self, depth: int = 32, vision_depth: int = 0, vocabulary: int = 32064) -> None:
        super().__init__()
        shallow = {"depth": vision_depth} if vision_depth else {}
        self.vision_backbone = nn.ModuleDict(
            {
                name: timm.create_model(kind, num_classes=0, img_size=PICTURE, **shallow)
                for name, kind in TOWERS.items()
            }
        )
        config = LlamaConfig(num_hidden_layers=depth, vocab_size=vocabulary)
        config._attn_implementation = "sdpa"
        features = sum(tower.embed_dim for tower in self.vision_backbone.values())
        self.projector = nn.Sequential()
        self.projector.fc1 = nn.Linear(features, 4 * features)
        self.projector.act_fn1 = nn.GELU()
        self.projector.fc2 = nn.Linear(4 * features, config.hidden_size)
        self.projector.act_fn2 = nn.GELU()
        self.projector.fc3 = nn.Linear(config.hidden_size, config.hidden_size)
        self.language_model = LlamaForCausalLM(config)

    def embed(self, pictures: torch.Tensor, text: torch.Tensor) -> torch.Tensor:
        """Unlike OpenVLA's own code, this does not run the towers' last blocks."""
        features = [
            tower.forward_intermediates(
                pictures,
                indices=[len(tower.blocks) - 2],
                stop_early=True,
                output_fmt="NLC",
                intermediates_only=True,
            )[0]
            for tower in self.vision_backbone.values()
        ]
        words = self.language_model.get_input_embeddings()(text)
        return torch.cat([words[:, :1], self.projector(torch.cat(features, 2)), words[:, 1:]], 1)


def without_values(**sizes: Any) -> OpenVla:
    with torch.device("meta"):
        return OpenVla(**sizes)


def fill_at_random(tensor: torch.Tensor, name: str) -> torch.Tensor:
    """Drawing every value would take longer than all else, so one block repeats."""
    if tensor.dim() == 1:
        return tensor.fill_(0 if name.endswith("bias") else 1)
    values = torch.randn(min(tensor.numel(), 1_000_003)) * tensor[0].numel() ** -0.5
    block = values.bfloat16().to(tensor.dtype)
    for piece in tensor.view(-1).split(len(block)):
        piece.copy_(block[: len(piece)])
    return tensor


def with_random_values(**sizes: Any) -> OpenVla:
    model = without_values(**sizes).to_empty(device="cpu")
    for name, parameter in model.named_parameters():
        fill_at_random(parameter.detach(), name)
    llama = model.language_model.model
    llama.rotary_emb = type(llama.rotary_emb)(llama.config)
    return model
