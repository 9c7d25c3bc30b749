"""Reaching goals."""
