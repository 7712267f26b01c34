"""The training loop and what surrounds it. The public names are in `pylayers`."""
