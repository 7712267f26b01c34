"""ONNX files: `reading` opens them as modules, and `writing` makes them from a model's operator graph."""
