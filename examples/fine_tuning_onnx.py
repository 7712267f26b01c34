"""Teach MiniLM's ONNX file from the Hugging Face hub to sort a shop's messages, and export the result as ONNX."""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import pylayers
from pylayers import nn, optim

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MESSAGES = {
    "delivery": ["Where is my parcel?", "The courier never came.", "When will it ship?", "My order is a week late."],
    "payment": ["I was charged twice.", "Please send an invoice.", "My card was declined.", "I want a refund."],
    "account": ["I forgot my password.", "Delete my profile.", "I cannot log in.", "Change my email address."],
}
NEW_MESSAGES = ["Has the package left your warehouse yet?", "You took too much money", "My username stopped working"]


def tokenize(texts: list[str]) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest text
    encodings = tokenizer.encode_batch(texts)
    ids, mask = np.array([text.ids for text in encodings]), np.array([text.attention_mask for text in encodings])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", default="tuned.onnx", help="the file to write (default: %(default)s)")
    path = parser.parse_args().output
    inputs = tokenize([text for texts in MESSAGES.values() for text in texts])
    labels = [label for label, texts in enumerate(MESSAGES.values()) for _ in texts]

    pylayers.manual_seed(0)
    encoder, head = pylayers.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")), nn.Linear(384, len(MESSAGES))
    model = nn.Sequential(encoder, nn.Select(2, 1), head)  # the first token stands for the whole text
    method = [(head, optim.AdamW(1e-2)), (encoder, optim.AdamW(2e-5))]  # small steps keep what the encoder knows
    pylayers.fit(model, nn.CrossEntropyCriterion(zeroBased=True), inputs, labels, method=method, epochs=10)

    # The new file has the old one's inputs, and takes any batch and length as that did.
    pylayers.export_onnx(model, path, inputs)
    for text, scores in zip(NEW_MESSAGES, pylayers.Predictor(path)(tokenize(NEW_MESSAGES)), strict=True):
        print(f"{list(MESSAGES)[scores.argmax()]}: {text}")


if __name__ == "__main__":
    main()
