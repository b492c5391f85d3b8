"""`make gpu`: tensors on a GPU through the codecs, and fedrec's fine-tuning there and on the CPU.

With the device `cpu` every step runs without a GPU, which tests this check itself.
"""

import argparse
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch

import secagg
from fedrec.data.synthetic import generate
from fedrec.model.tiny_bert import save_tiny_encoder
from fedrec.recipes import Recipe
from fedrec.training.federated import Trainer
from secagg import codecs

CLIENTS, ROUNDS = 3, 3
DTYPES = torch.float32, torch.float16, torch.bfloat16
SIZES = {"width": 8, "hidden": 4, "attention": 4, "id_width": 3, "history": 6, "recent": 3}
# Dropout draws from each device's own generator, so two devices would drop different units.
FINE_TUNING = {"privacy": "paper", "start": "random", "dropout": 0}
ENCODERS = {"language": {"trained_layers": 1}, "words": {"news_encoder": "cnn", "word_width": 16}}


def check_codecs(device, dtype):
    """Each codec must give the mean on the inputs' device and in their dtype."""
    torch.manual_seed(0)
    # A transposed parameter is neither contiguous nor detached.
    models = [{"w": torch.rand(50, 4).to(device, dtype).requires_grad_().T} for _ in range(CLIENTS)]
    like, weighted = models[0], [codecs.Weighted(model, 2) for model in models]
    exact = torch.stack([model["w"].detach().cpu().double() for model in models]).mean(0)
    for codec, inputs, tolerance in [
        (codecs.Mean(like, 1), models, 1e-5),
        (codecs.WeightedMean(like, 1, max_weight=2), weighted, 1e-5),
        (codecs.ModelMean(like), weighted, 1e-5),
        (codecs.ClippedMean(like, 15), models, 0.01),
    ]:
        value = secagg.simulate(codec, inputs).value
        mean, name = getattr(value, "value", value)["w"], type(codec).__name__
        assert mean.device == like["w"].device, f"{name} gave a result on {mean.device}"
        assert mean.dtype == dtype, f"{name} turned {dtype} into {mean.dtype}"
        error = (mean.cpu().double() - exact).abs().max()
        assert error <= tolerance + torch.finfo(dtype).eps, f"{name} is off by {error} in {dtype}"
    total = secagg.secure_sum(models, bound=1).value["w"]
    assert total.device == like["w"].device, f"Sum gave a result on {total.device}"
    torch.testing.assert_close(total.cpu().double(), CLIENTS * exact, atol=1e-4, rtol=0.01)


def fine_tune(device, data, keys, cache):
    """Return the news encoder's first gradient, and the articles' vectors before and after."""
    with patch("fedrec.model.building.accelerator", lambda: device):
        trainer = Trainer(data, Recipe().updated(keys | SIZES | FINE_TUNING), cache=cache)
    model, articles = trainer.model, torch.arange(len(data.articles.titles)).numpy()
    trained = [weight for weight in model.news.parameters() if weight.requires_grad]
    assert {weight.device.type for weight in trained} == {device.type}, "the encoder is elsewhere"
    before = model.encode(articles)
    trainer.step()
    gradient = torch.cat([w.grad.flatten().cpu() for w in trained if w.grad is not None])
    for _ in range(ROUNDS - 1):
        trainer.step()
    return gradient, before, model.encode(articles)


def check_fine_tuning(device, folder, own_keys):
    """A GPU finds gradients in bfloat16 if it can, so training agrees only to that precision."""
    folder.mkdir()
    data = generate(readers=40, articles=240, impressions=4, candidates=6, history=8)
    (encoder := folder / "encoder").mkdir()
    save_tiny_encoder(data.articles.titles, encoder, width=16, layers=2)
    keys = {"language_model": str(encoder), "group_size": 7, "drop_rate": 0, **own_keys}
    # Each run has its own cache, so that the frozen layers run on both devices too.
    gradient, before, after = fine_tune(torch.device("cpu"), data, keys, folder / "first")
    own_gradient, own_before, own_after = fine_tune(device, data, keys, folder / "second")
    vector_error = float((own_before - before).abs().max() / before.abs().max())
    gradient_error = float((own_gradient - gradient).norm() / gradient.norm())
    changes = (own_after - own_before).flatten(), (after - before).flatten()
    agreement = float(torch.cosine_similarity(*changes, dim=0))
    print(f"With {own_keys}, untrained vectors differ by {vector_error:.1g} of the largest value.")
    print(f"The first gradient differs from the CPU's by {gradient_error:.1%} of its norm.")
    print(f"After {ROUNDS} rounds, the vectors' changes have a cosine of {agreement:.3f}.")
    assert vector_error < 1e-4, "the same weights would rank otherwise than on the CPU"
    assert gradient_error < 0.1 and agreement > 0.8, "fine-tuning differs from the CPU's"


def main(device):
    if device.type == "cuda" and not torch.cuda.is_available():
        print("SKIPPED: torch finds no CUDA device.")
        return
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        for dtype in DTYPES:
            check_codecs(device, dtype)
        for name, keys in ENCODERS.items():
            check_fine_tuning(device, Path(folder, name), keys)
    print(f"PASSED on {device}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", type=torch.device, default="cuda")
    main(**vars(parser.parse_args()))
