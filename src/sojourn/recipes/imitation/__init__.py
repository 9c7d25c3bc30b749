"""Policies from demonstrations."""
