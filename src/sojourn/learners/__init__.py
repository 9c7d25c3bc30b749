"""Updates that improve a policy from batches of steps."""
