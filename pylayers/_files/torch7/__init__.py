"""Torch7's files: `streams` and `parser` read Lua values, and `conversion` turns them into arrays and modules."""
