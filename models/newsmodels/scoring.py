"""The click predictor and its loss (FedNRM, Eqs. 5 and 7)."""

from torch import Tensor


def click_scores(readers: Tensor, candidates: Tensor) -> Tensor:
    """Scores `[..., candidates, width]` for `[..., width]`."""
    # A matrix product may round equal rows differently, and so break a tie.
    return (candidates * readers.unsqueeze(-2)).sum(-1)


def click_loss(scores: Tensor) -> Tensor:
    """The softmax loss of each row, whose first score is the click's and the rest negatives'."""
    return -scores.log_softmax(-1)[..., 0]
