"""Writers take finished records, and call nothing upstream."""
