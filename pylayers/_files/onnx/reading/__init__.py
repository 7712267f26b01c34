"""Reads an ONNX file into modules. `conversion.py` lists the steps."""
