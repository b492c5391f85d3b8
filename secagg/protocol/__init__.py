"""The protocol as state machines, with no network and no clock. See `docs/specification.md`."""
