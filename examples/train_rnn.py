"""Train a small recurrent network with `lazyt.scan`, then show the kernels that it runs on.

The network reads a noisy sine wave and predicts its next sample.
"""

import argparse
import importlib.util

import numpy as np

import lazyt
import lazyt.tensor as T

LENGTH, BATCH, HIDDEN = 20, 16, 32
LEARNING_RATE = 0.1


def sine_waves(rng: np.random.Generator) -> np.ndarray:
    """One wave to a column, each with its own frequency and phase."""
    angles = np.arange(LENGTH)[:, None] * rng.uniform(0.3, 0.9, BATCH) + rng.uniform(0, 2 * np.pi, BATCH)
    return (np.sin(angles) + rng.normal(0, 0.02, angles.shape)).astype("float32")


def build_training_step(rng: np.random.Generator) -> lazyt.Function:
    """A function that takes a batch of waves, updates the weights and returns the loss."""
    shapes = [(HIDDEN,), (HIDDEN, HIDDEN), (HIDDEN,)]
    weights = [lazyt.shared(rng.normal(0, 0.1, shape).astype("float32")) for shape in shapes]
    w_in, w_hidden, w_out = weights

    def step(sample: lazyt.Variable, state: lazyt.Variable) -> lazyt.Variable:
        return T.tanh(sample[:, None] * w_in + state @ w_hidden)

    waves = T.fmatrix("waves")
    states, _ = lazyt.scan(step, sequences=waves[:-1], outputs_info=T.zeros((waves.shape[1], HIDDEN), "float32"))
    loss = T.mean((states @ w_out - waves[1:]) ** 2)
    updates = [(w, w - LEARNING_RATE * slope) for w, slope in zip(weights, T.grad(loss, weights))]
    return lazyt.function([waves], loss, updates=updates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="how many batches to train on")
    steps = parser.parse_args().steps

    rng = np.random.default_rng(0)
    train = build_training_step(rng)
    for step in range(steps):
        loss = train(sine_waves(rng))
        if step % 100 == 0 or step == steps - 1:
            print(f"step {step:4}  loss {loss:.4f}")

    waves = sine_waves(rng)
    print(f"\n{train.explain(waves)}")
    if importlib.util.find_spec("triton"):  # Triton is for Linux only, but planning for a GPU needs no GPU
        kernels = train.explain(waves, target="sm_90").kernels
        recurrence = next(kernel for kernel in kernels if "tanh" in kernel.operations)
        print(f"\nThe recurrence, as Triton for sm_90:\n\n{recurrence.source}")


if __name__ == "__main__":
    main()
