"""The results folder on disk. Nothing here imports JAX or runs code that a folder names."""
