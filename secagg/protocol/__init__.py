"""The protocol as state machines, with no I/O and no clock. `docs/specification.md` defines it."""
