"""Reads, bins, merges and writes Hi-C contacts. Never imports torch."""

from coalesce.hic._bins import Bins
from coalesce.hic._in_memory import Contacts
from coalesce.hic._on_disk import ContactFile
from coalesce.hic._open import open_cells, open_contacts, read_contacts

__all__ = ["Bins", "ContactFile", "Contacts", "open_cells", "open_contacts", "read_contacts"]
