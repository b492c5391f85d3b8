"""Drivers move the protocol's bytes between a server and its clients."""
