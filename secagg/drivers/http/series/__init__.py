"""Rounds among clients, served by one process. docs/network.md has the interface."""
