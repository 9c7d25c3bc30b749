"""Models of where a policy goes against where it should go."""
