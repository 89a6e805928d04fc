"""Bringing fits in the released formats 1 and 2 to the layout of today."""
