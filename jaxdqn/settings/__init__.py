"""From what the user asks for to the combinations to train. Nothing here imports JAX."""
