"""PyTorch's own operator samples, run from saved archives. See docs/coverage.md."""
