"""Inference: a model describes itself as operators, which are fused, and then lowered to compiled steps."""
