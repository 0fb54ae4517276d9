"""Runs planned, compiled and trained on this machine's devices."""
