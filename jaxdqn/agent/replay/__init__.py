"""Replay schemes: each is a few pure functions over a ring of packed rows."""
