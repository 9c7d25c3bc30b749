"""Recordings on disk, and the sources that learners sample from."""
