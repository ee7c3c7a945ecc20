"""What every room shares. Nothing here imports torch."""
