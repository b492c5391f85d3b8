"""Federated averaging of a PyTorch model with BatchNorm, on generated data.

`secure_mean` takes the place of the usual weighted average of state dicts. It simulates every
party in this process. docs/tutorial.md shows the calls that a deployment of FedAvg makes.
"""

import copy

import torch
from torch import nn

import secagg


def make_data(examples):
    points = torch.randn(examples, 2)
    return points, (points[:, 0] * points[:, 1] > 0).long()


def train_locally(shared_model, points, labels):
    model = copy.deepcopy(shared_model).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(10):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points), labels).backward()
        optimizer.step()
    return model.state_dict()


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 2))
    datasets = [make_data(examples) for examples in (40, 80, 120, 200, 400)]
    test_points, test_labels = make_data(1_000)

    for number in range(1, 6):
        result = secagg.secure_mean(
            [train_locally(model, *dataset) for dataset in datasets],
            bound=8.0,
            weights=[len(labels) for _, labels in datasets],
            max_weight=1_000,
            drop={number % len(datasets): "input"},  # one client goes offline in each round
        )
        model.load_state_dict(result.value)
        accuracy = (model.eval()(test_points).argmax(1) == test_labels).float().mean()
        print(f"round {number}: clients {result.included}, accuracy {accuracy:.2f}")


if __name__ == "__main__":
    main()
