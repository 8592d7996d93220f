"""Train an LSTM to predict characters, save and resume it, sample sentences, and compare it with torch's LSTM.

The text is the Python language reference, by the Python Software Foundation, as Python ships it for `help()`.
"""

import argparse
import re
import sys
from pydoc_data.topics import topics

import matplotlib.pyplot as plt
import numpy as np
import torch
from tqdm import trange

import lazyt
import lazyt.tensor as T
from lazyt.tensor.shared_randomstreams import RandomStreams

ALPHABET = "abcdefghijklmnopqrstuvwxyz ,."
HIDDEN, BATCH, HELD_OUT = 128, 32, 5000
CONTEXT, SCORED = 8, 32  # characters that only set the state, and those that the gradient then runs through
KEEP, RATE, TEMPERATURE = 0.9, 0.005, 0.8


def load_text() -> np.ndarray:
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).lower().split("\n\n"))  # many topics repeat others
    words = re.findall("[a-z]+[,.]?", " ".join(paragraphs))
    return np.array([ALPHABET.index(character) for character in " ".join(words)])


class Model:
    def __init__(self, text: np.ndarray) -> None:
        rng, self.streams = np.random.default_rng(0), RandomStreams(seed=0)
        shapes = [(len(ALPHABET), 4 * HIDDEN), (HIDDEN, 4 * HIDDEN), (HIDDEN, len(ALPHABET))]
        self.weights = [lazyt.shared(rng.normal(0, 0.1, shape).astype("float32")) for shape in shapes]
        self.embedding, self.recurrent, self.readout = self.weights
        squares = [lazyt.shared(np.full(shape, 1e-4, "float32")) for shape in shapes]  # RMSProp's running means

        starts = self.streams.random_integers((BATCH,), 0, len(text) - CONTEXT - SCORED - 1)
        windows = lazyt.shared(text)[T.arange(CONTEXT + SCORED + 1)[:, None] + starts]
        outputs = self.read(windows[:-1], truncate_gradient=SCORED)[CONTEXT:]
        mask = self.streams.binomial(outputs.shape, p=KEEP, dtype="float32")
        loss = self.bits(outputs * mask / KEEP, windows[CONTEXT + 1 :])
        updates = {}
        for weight, square, slope in zip(self.weights, squares, T.grad(loss, self.weights)):
            updates[square] = 0.95 * square + 0.05 * slope**2
            updates[weight] = weight - RATE * slope / T.sqrt(updates[square] + 1e-10)
        self.train = lazyt.function([], loss, updates=updates)
        self.state = {"weights": self.weights, "squares": squares, "random": self.streams}

    def step(self, characters: lazyt.Variable, output: lazyt.Variable, cell: lazyt.Variable) -> list[lazyt.Variable]:
        gates = self.embedding[characters] + output @ self.recurrent
        admit, retain, candidate, emit = (gates[..., i * HIDDEN : (i + 1) * HIDDEN] for i in range(4))
        cell = T.sigmoid(retain) * cell + T.sigmoid(admit) * T.tanh(candidate)
        return [T.sigmoid(emit) * T.tanh(cell), cell]

    def read(self, characters: lazyt.Variable, truncate_gradient: int = -1) -> lazyt.Variable:
        blank = T.zeros((characters.shape[1], HIDDEN), "float32")
        (outputs, _), _ = lazyt.scan(self.step, characters, [blank, blank], truncate_gradient=truncate_gradient)
        return outputs

    def bits(self, outputs: lazyt.Variable, following: lazyt.Variable) -> lazyt.Variable:
        chances = T.softmax(outputs.reshape((-1, HIDDEN)) @ self.readout)
        return T.nnet.categorical_crossentropy(chances, following.flatten()).mean() / np.log(2)

    def build_sampler(self) -> lazyt.Function:
        streams = RandomStreams(seed=1)

        def write(character: lazyt.Variable, output: lazyt.Variable, cell: lazyt.Variable) -> tuple:
            output, cell = self.step(character, output, cell)
            character = streams.choice((), len(ALPHABET), p=T.softmax(output @ self.readout / TEMPERATURE))
            return [character, output, cell], lazyt.until(T.eq(character, ALPHABET.index(".")))

        blank = T.zeros(HIDDEN, "float32")
        (sentence, _, _), _ = lazyt.scan(write, outputs_info=[np.int64(ALPHABET.index(" ")), blank, blank], n_steps=300)
        return lazyt.function([], sentence)


def bits_with_torch(model: Model, text: np.ndarray) -> float:
    embedding, recurrent, readout = (torch.tensor(weight.get_value()) for weight in model.weights)
    lstm, characters = torch.nn.LSTM(len(ALPHABET), HIDDEN, bias=False), torch.tensor(text)
    lstm.load_state_dict({"weight_ih_l0": embedding.T, "weight_hh_l0": recurrent.T})
    outputs, _ = lstm(torch.eye(len(ALPHABET))[characters[:-1]])
    return torch.nn.functional.cross_entropy(outputs @ readout, characters[1:]).item() / np.log(2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400, help="batches to train on, before saving and again after")
    parser.add_argument("--checkpoint", default="char_lstm.safetensors", help="where to save the model")
    parser.add_argument("--plot", default="char_lstm.png", help="where to save the plot")
    options = parser.parse_args()

    held_out, text = np.split(load_text(), [HELD_OUT])
    model = Model(text)
    before = [model.train() for _ in trange(options.steps, desc="training")]
    lazyt.save(options.checkpoint, model.state)
    unbroken = [model.train() for _ in range(min(options.steps, 10))]

    model = Model(text)  # as a new process would
    lazyt.load(options.checkpoint, model.state)
    after = [model.train() for _ in trange(options.steps, desc="resumed")]
    resumes = np.array_equal(unbroken, after[: len(unbroken)])
    print(f"The resumed run {'repeats' if resumes else 'DIFFERS FROM'} an unbroken one, bit for bit.")

    sample = model.build_sampler()
    for _ in range(4):
        print(">", "".join(ALPHABET[character] for character in sample()))
    column = T.constant(held_out[:, None])
    ours, theirs = model.bits(model.read(column[:-1]), column[1:]).eval(), bits_with_torch(model, held_out)
    print(f"Bits for each held-out character: lazyt {ours:.5f}, torch {theirs:.5f}")

    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.plot(before, linewidth=1, label="before saving")
    axes.plot(options.steps + np.arange(options.steps), after, linewidth=1, label="resumed")
    axes.plot(2 * options.steps, ours, "ko", label="held-out text")
    axes.set(title="An LSTM reads the Python reference", xlabel="step", ylabel="bits for each character")
    axes.legend()
    figure.savefig(options.plot)

    agrees = resumes and np.isclose(ours, theirs, rtol=1e-4)
    print(f"The answers {'agree' if agrees else 'DISAGREE'}. The plot is in {options.plot}.")
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
