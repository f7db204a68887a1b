"""Networks in torch: encoders and adaptation methods."""
