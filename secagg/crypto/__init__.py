"""Thin, domain-separated uses of `cryptography` and PyNaCl, and Shamir sharing. Not public."""
