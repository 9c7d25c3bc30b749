"""The one training loop, with its budget, judges and run folder."""
