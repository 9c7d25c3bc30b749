"""Batches of environments behind one interface, and rollouts in them."""
