"""The algorithm, in pure JAX and for one run. Start at step.py."""
