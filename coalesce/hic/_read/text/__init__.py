"""Text files: their lines, fields and formats."""
