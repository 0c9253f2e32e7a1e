"""The HTTP service, its page and the clamd socket. Requires the `serve` extra."""
