"""Inference: a model is traced into operations, which are fused, and then lowered to compiled programs."""
