"""Trains news recommenders through `secagg`, while click histories stay on devices."""
