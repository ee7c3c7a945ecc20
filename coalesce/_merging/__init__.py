"""The public merging functions, and their derivatives."""
