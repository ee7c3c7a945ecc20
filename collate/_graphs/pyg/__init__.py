"""PyG's graphs in their own form. Importing any module here imports PyG."""
