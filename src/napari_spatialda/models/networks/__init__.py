"""Training and scoring of the neural networks on cells."""
