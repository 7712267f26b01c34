"""Model files: our own format, Torch7's and BigDL's, and ONNX. The public names are in `pylayers`."""
