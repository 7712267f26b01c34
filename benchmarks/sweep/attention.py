from typing import Any

SEQUENCES = (8, 256, 128)


def torch_attention(torch: Any, causal: bool) -> Any:
    class SelfAttention(torch.nn.MultiheadAttention):
        def forward(self, x: Any) -> Any:
            return super().forward(x, x, x, need_weights=False, attn_mask=mask, is_causal=causal)[0]

    mask = torch.nn.Transformer.generate_square_subsequent_mask(SEQUENCES[1]) if causal else None
    return SelfAttention(128, 4, bias=False, batch_first=True)


CASES = {
    "ScaledDotProductAttention": (
        [(8, 4, 256, 32)] * 3,
        lambda nn: nn.ScaledDotProductAttention(),
        lambda torch: torch.nn.functional.scaled_dot_product_attention,
    ),
    "Attention": (SEQUENCES, lambda nn: nn.Attention(128, 4), lambda torch: torch_attention(torch, False)),
    "Attention causal": (
        SEQUENCES,
        lambda nn: nn.Attention(128, 4, causal=True),
        lambda torch: torch_attention(torch, True),
    ),
}
