"""Measures the figures in docs/performance.md. Run `make bench` on an idle Linux machine."""
