"""The `sojourn` command: a thin shell over the public functions."""
