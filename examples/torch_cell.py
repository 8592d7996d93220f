"""Train a torch model whose recurrent cell is compiled by lazyt, and compare its gradients with a loop in torch.

The model reads a handwritten digit one row at a time. The data are Alpaydin and Kaynak's 8 by 8 digits, from the UCI
Machine Learning Repository, as scikit-learn ships them.
"""

import argparse
import sys
from collections.abc import Callable

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_digits
from tqdm import trange

import lazyt
import lazyt.tensor as T

HIDDEN, BATCH, HELD_OUT = 48, 64, 300


@lazyt.jit
def compiled_cell(inputs: lazyt.Variable, weights: lazyt.Variable) -> lazyt.Variable:
    """The last state of a recurrence with a single gate, which both resets the state and mixes in the new one."""

    def step(row: lazyt.Variable, state: lazyt.Variable) -> lazyt.Variable:
        gate = T.sigmoid(row[:, :HIDDEN] + state @ weights[0])
        return state + gate * (T.tanh(row[:, HIDDEN:] + (gate * state) @ weights[1]) - state)

    states, _ = lazyt.scan(step, inputs, T.zeros_like(inputs[0, :, :HIDDEN]))
    return states[-1]


def torch_cell(inputs: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    state = torch.zeros_like(inputs[0, :, :HIDDEN])
    for row in inputs:
        gate = torch.sigmoid(row[:, :HIDDEN] + state @ weights[0])
        state = state + gate * (torch.tanh(row[:, HIDDEN:] + (gate * state) @ weights[1]) - state)
    return state


class Reader(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.classify = torch.nn.Linear(8, 2 * HIDDEN), torch.nn.Linear(HIDDEN, 10)
        self.weights = torch.nn.Parameter(torch.randn(2, HIDDEN, HIDDEN) / HIDDEN**0.5)

    def forward(self, images: torch.Tensor, cell: Callable = compiled_cell) -> torch.Tensor:
        state = cell(self.embed(images.transpose(0, 1)), self.weights)
        return self.classify(state.to(images.device))  # lazyt answers on the GPU if there is one


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600, help="how many batches to train on")
    parser.add_argument("--plot", default="torch_cell.png", help="where to save the plot")
    options = parser.parse_args()

    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.images / 16, dtype=torch.float32), torch.tensor(digits.target)
    model, losses = Reader(), []
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in trange(options.steps, desc="training"):
        batch = torch.randint(HELD_OUT, len(images), (BATCH,))
        loss = torch.nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())

    gradients = []
    for name, cell in [("lazyt", compiled_cell), ("torch", torch_cell)]:
        scores = model(images[:HELD_OUT], cell)
        loss = torch.nn.functional.cross_entropy(scores, labels[:HELD_OUT])
        gradients.append(torch.nn.utils.parameters_to_vector(torch.autograd.grad(loss, list(model.parameters()))))
        accuracy = (scores.argmax(dim=1) == labels[:HELD_OUT]).float().mean()
        print(f"{name}: held-out loss {loss:.6f}, accuracy {accuracy:.1%}, gradient norm {gradients[-1].norm():.6f}")

    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.semilogy(losses, linewidth=1)
    axes.set(title="A custom cell learns to read digits", xlabel="step", ylabel="training cross-entropy (nats)")
    figure.savefig(options.plot)

    ours, theirs = gradients
    agrees = (ours - theirs).norm() < 1e-4 * theirs.norm()
    print(f"The answers {'agree' if agrees else 'DISAGREE'}. The plot is in {options.plot}.")
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
