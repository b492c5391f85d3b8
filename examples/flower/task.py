"""Batch normalisation and logistic regression in NumPy, on generated data."""

import numpy as np

FEATURES = 8
BATCH = 20
MOMENTUM = 0.1
LEARNING_RATE = 0.1


def new_model():
    return {
        "norm.running_mean": np.zeros(FEATURES, np.float32),
        "norm.running_var": np.ones(FEATURES, np.float32),
        "norm.num_batches_tracked": np.array(0),
        "linear.weight": np.zeros(FEATURES, np.float32),
        "linear.bias": np.zeros(1, np.float32),
    }


def load(arrays):
    """Copy arrays into a model's own dtypes, as torch's `load_state_dict` does."""
    model = new_model()
    for name, tensor in model.items():
        values = arrays[name].numpy()
        tensor[...] = np.rint(values) if tensor.dtype.kind == "i" else values
    return model


def data(partition, split):
    """Each partition has its own number of examples, around its own centre."""
    generator = np.random.default_rng([partition, ("train", "test").index(split)])
    x = generator.normal(0.2 * partition, 1.5, (BATCH * (5 + 3 * partition), FEATURES))
    return x, (x @ np.linspace(-1, 1, FEATURES) > 0).astype(float)


def train(model, x, y):
    """Run one epoch in place, and return its mean loss."""
    losses = []
    for start in range(0, len(x), BATCH):
        inputs, labels = x[start : start + BATCH], y[start : start + BATCH]
        mean, variance = inputs.mean(axis=0), inputs.var(axis=0)
        model["norm.running_mean"] += MOMENTUM * (mean - model["norm.running_mean"])
        model["norm.running_var"] += MOMENTUM * (variance - model["norm.running_var"])
        model["norm.num_batches_tracked"] += 1
        normalised, chances = _forward(model, inputs, mean, variance)
        model["linear.weight"] -= LEARNING_RATE * (chances - labels) @ normalised / BATCH
        model["linear.bias"] -= LEARNING_RATE * (chances - labels).mean()
        losses.append(-np.log(np.where(labels, chances, 1 - chances)).mean())
    return float(np.mean(losses))


def accuracy(model, x, y):
    _, chances = _forward(model, x, model["norm.running_mean"], model["norm.running_var"])
    return float(((chances > 0.5) == y).mean())


def _forward(model, x, mean, variance):
    normalised = (x - mean) / np.sqrt(variance + 1e-5)
    logits = normalised @ model["linear.weight"] + model["linear.bias"]
    return normalised, 1 / (1 + np.exp(-logits))
