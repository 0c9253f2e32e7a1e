"""The PyTorch networks behind each kind of encoder."""
