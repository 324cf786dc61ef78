"""The threshold protocol at an encoder's inner layers."""
