"""The networks that `train` builds for arrays and images, and how each of them learns."""
