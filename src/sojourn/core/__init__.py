"""Types and small tools that every layer shares. Nothing here imports JAX."""
