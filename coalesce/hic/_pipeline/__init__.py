"""Settles the genome, then filters, bins and merges what the readers yield."""
