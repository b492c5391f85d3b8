"""A sender's proof that the squares of its lanes add up to no more than a bound.

The upload and the committee members' masks are additive shares of the input. So each verifier can
apply linear queries to its own share, and only the differences are opened. The specification has
the proof in full, and defines the letters that these modules use. The threat model has its
argument. Small changes to such a proof break it.
"""
