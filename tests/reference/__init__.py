"""A slow client and server that follow docs/specification.md and share no code with the library.

It exists to check the specification and the test vectors. It is not constant-time, keeps its
secrets, and must never protect real data.
"""
