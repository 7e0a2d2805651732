"""The networks as PyTorch modules: the reference arithmetic, for training and export too."""
