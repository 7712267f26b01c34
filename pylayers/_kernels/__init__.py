"""The compiled modules, built from pyx/. Those in float32/ have twins of the same signatures in float64/."""
