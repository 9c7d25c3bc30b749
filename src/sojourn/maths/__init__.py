"""Formulas as pure functions and values, each written once."""
