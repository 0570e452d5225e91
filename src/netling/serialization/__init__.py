"""Model files and their migrations, and weights from PyTorch."""
