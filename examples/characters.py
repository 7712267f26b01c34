"""Train a model that predicts the next character of a text, and let it write.

The text is by default this project's documentation.
"""

import argparse
from pathlib import Path

import numpy as np

import pylayers
from pylayers import nn, optim

DOCS = Path(__file__).parent.parent / "docs"
BATCH, CONTEXT, WIDTH = 16, 64, 128


def build(kind: str, alphabet_size: int) -> nn.Sequential:
    """From characters (N, T) to the scores of their successors (N, T, alphabet_size)."""
    model = nn.Sequential(nn.LookupTable(alphabet_size, WIDTH, zeroBased=True))
    if kind == "lstm":
        model.add(nn.Recurrent().add(nn.LSTM(WIDTH, WIDTH)))
    else:
        model.add(nn.PositionalEncoding())
        for _ in range(2):
            model.add(nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0, normFirst=True, causal=True))
        model.add(nn.LayerNormalization(WIDTH))
    return model.add(nn.Linear(WIDTH, alphabet_size))


def train(model: nn.Module, codes: np.ndarray, steps: int, rng: np.random.Generator) -> float:
    """Return the loss on a fresh sample of the text."""

    def excerpts(count: int) -> tuple[np.ndarray, np.ndarray]:
        drawn = codes[rng.integers(len(codes) - CONTEXT, size=(count, 1)) + np.arange(CONTEXT + 1)]
        return drawn[:, :-1], drawn[:, 1:]

    # The mean over the characters. To train on texts of different lengths, pad their labels with -100.
    loss = nn.TimeDistributedMaskCriterion(nn.CrossEntropyCriterion(zeroBased=True), paddingValue=-100)
    batches = [excerpts(BATCH) for _ in range(steps)]
    pylayers.fit(model, loss, batches=batches, method=optim.Adam(learningRate=3e-3), progress=True)
    return pylayers.score(model, loss, *excerpts(4 * BATCH))["loss"]


def sample(model: nn.Module, start: list[int], length: int, temperature: float, rng: np.random.Generator) -> list[int]:
    codes = list(start)
    for _ in range(length):
        scores = model.forward(np.array([codes[-CONTEXT:]]))[0, -1]
        # The largest score after Gumbel noise is a draw from the softmax.
        codes.append(int(np.argmax(scores + temperature * rng.gumbel(size=len(scores)))))
    return codes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(DOCS.rglob("*.rst")), help="text in UTF-8")
    parser.add_argument("--model", choices=["lstm", "transformer"], default="lstm")
    parser.add_argument("--steps", type=int, default=1000, help="of training")
    parser.add_argument("--length", type=int, default=500, help="of the sample")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 always takes the likeliest character")
    options = parser.parse_args()
    text = "\n".join(path.read_text(encoding="utf-8", errors="replace") for path in options.files)
    if len(text) <= CONTEXT:
        parser.error(f"expected a text of more than {CONTEXT} characters, got {len(text)}")
    points, codes = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)

    pylayers.manual_seed(0)
    rng = np.random.default_rng(0)
    model = build(options.model, len(points))
    loss = train(model, codes, options.steps, rng)
    print(f"training loss {loss:.3f}; guessing evenly among {len(points)} characters gives {np.log(len(points)):.3f}\n")
    written = sample(model.evaluate(), list(codes[:8]), options.length, options.temperature, rng)
    print("".join(map(chr, points[written])))


if __name__ == "__main__":
    main()
