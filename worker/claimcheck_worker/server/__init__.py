"""The HTTP API, the job queue, storage and the Ray back end.

This file imports nothing, so that `main` can import `storage` before PyTorch is loaded.
"""
