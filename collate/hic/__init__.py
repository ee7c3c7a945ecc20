"""Data sets of Hi-C contacts."""

from collate.hic._windows import ContactWindows

__all__ = ["ContactWindows"]
