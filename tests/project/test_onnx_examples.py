"""The examples with MiniLM. They need the Hugging Face hub, and are skipped without it."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    """Gives an example's globals, and the lines that it printed."""

    def run(name, *arguments):
        monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")  # later tests fork
        example = runpy.run_path(str(EXAMPLES / name))
        try:
            for file in "tokenizer.json", "onnx/model.onnx":
                example["hf_hub_download"](example["REPOSITORY"], file)
        except OSError as error:
            pytest.skip(f"the weights cannot be downloaded: {error}")
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        example["main"]()
        return example, capsys.readouterr().out.splitlines()

    return run


def test_semantic_search_needs_no_word_in_common(run):
    _, (best, *_) = run("semantic_search.py", "bicycle puncture repair")
    assert "flat tyre" in best


def test_the_fine_tuned_file_runs_in_onnx_runtime(run, tmp_path):
    example, lines = run("fine_tuning_onnx.py", tmp_path / "tuned.onnx")
    assert [line.partition(":")[0] for line in lines] == list(example["MESSAGES"])
    inputs = example["tokenize"](example["NEW_MESSAGES"])
    onnxruntime = pytest.importorskip("onnxruntime")
    assert onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(None, inputs)[0].argmax(1).tolist() == [0, 1, 2]
