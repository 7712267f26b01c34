"""Export to ONNX. `tracing` walks the model; the four files that use it hold the form of each layer."""
