"""Pure JAX code, written for one run. Only the runner knows that there are many."""
