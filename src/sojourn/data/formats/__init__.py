"""A module for each layout on disk. Each turns its files into a `Log`."""
