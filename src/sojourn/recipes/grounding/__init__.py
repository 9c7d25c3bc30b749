"""Grounding a simulator."""
