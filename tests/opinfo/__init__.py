"""PyTorch's own operator samples, run from saved archives. See docs/testing.md."""
