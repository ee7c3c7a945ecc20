"""Readers yield the headers and rows of each format, and change nothing."""
