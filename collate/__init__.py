"""Makes batches."""
