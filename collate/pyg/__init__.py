"""PyTorch Geometric's `DataLoader`, with the same batches in less time."""

from collate.pyg._loader import DataLoader

__all__ = ["DataLoader"]
