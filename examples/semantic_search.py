"""Find the sentences that are nearest in meaning to a question, with MiniLM's ONNX file from the Hugging Face hub."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import pylayers
from pylayers import nn

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH_SIZE = 32
SENTENCES = [
    "Knead the dough, let it rise, and bake it in a hot oven.",
    "The night train to Vienna leaves from platform four.",
    "A flat tyre can be mended with a patch and some glue.",
    "Jupiter has dozens of moons.",
    "Interest rates rose again in the spring.",
]


class Embedder:
    """From texts to vectors of length 1: the mean of each text's tokens, which is how MiniLM was trained."""

    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_padding()  # to the longest text of a batch
        encoder = pylayers.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        tokens_and_mask = nn.ConcatTable(encoder, nn.SelectTable("attention_mask"))
        self.predictor = pylayers.Predictor(nn.Sequential(tokens_and_mask, nn.MaskedMean(), nn.Normalize(2)))

    def __call__(self, texts: list[str]) -> np.ndarray:
        encodings = self.tokenizer.encode_batch(texts)
        ids, mask = np.array([text.ids for text in encodings]), np.array([text.attention_mask for text in encodings])
        return self.predictor({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="How do I make bread?")
    parser.add_argument("--file", type=Path, help="the text to search, with a sentence on each line")
    options = parser.parse_args()
    sentences = options.file.read_text(encoding="utf-8").splitlines() if options.file else SENTENCES
    if not sentences:
        parser.error(f"{options.file} is empty")
    embed = Embedder()
    vectors = np.concatenate([embed(sentences[i : i + BATCH_SIZE]) for i in range(0, len(sentences), BATCH_SIZE)])
    similarities = vectors @ embed([options.question])[0]
    for index in np.argsort(-similarities)[:3]:
        print(f"{similarities[index]:5.2f}  {sentences[index]}")


if __name__ == "__main__":
    main()
