"""The PE fields of an EMBER2024 record, computed from a file as the publisher computes them."""
