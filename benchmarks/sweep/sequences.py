"""Normalisation of features, and attention."""

from typing import Any

TOKENS, IMAGES, SEQUENCES = (16, 128, 256), (32, 64, 32, 32), (8, 256, 128)


def torch_attention(torch: Any, causal: bool) -> Any:
    class SelfAttention(torch.nn.MultiheadAttention):
        def forward(self, x: Any) -> Any:
            return super().forward(x, x, x, need_weights=False, attn_mask=mask, is_causal=causal)[0]

    mask = torch.nn.Transformer.generate_square_subsequent_mask(SEQUENCES[1]) if causal else None
    return SelfAttention(128, 4, bias=False, batch_first=True)


CASES = {
    "Attention": (SEQUENCES, lambda nn: nn.Attention(128, 4), lambda torch: torch_attention(torch, False)),
    "Attention causal": (
        SEQUENCES,
        lambda nn: nn.Attention(128, 4, causal=True),
        lambda torch: torch_attention(torch, True),
    ),
    "GroupNorm": (IMAGES, lambda nn: nn.GroupNorm(8, 64), lambda torch: torch.nn.GroupNorm(8, 64)),
    "LayerNormalization": (TOKENS, lambda nn: nn.LayerNormalization(256), lambda torch: torch.nn.LayerNorm(256)),
    "RMSNorm": (TOKENS, lambda nn: nn.RMSNorm(256), lambda torch: torch.nn.RMSNorm(256, 1e-6)),
}
