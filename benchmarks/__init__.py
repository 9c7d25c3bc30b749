"""Scripts that remake the tables in docs/benchmarks.md. They use Sojourn's public names only."""
