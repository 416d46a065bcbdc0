"""Softmax regression in NumPy."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shardfeed.arrays import Array, Ints

_LEARNING_RATE = 0.1


@dataclass(frozen=True)
class Sums:
    """Sums over some rows. Added up over the ranks, they give exact means however uneven the batches are."""

    rows: int
    loss: float
    correct: int
    gradient: Array

    def __add__(self, other: Sums) -> Sums:
        return Sums(
            self.rows + other.rows, self.loss + other.loss, self.correct + other.correct, self.gradient + other.gradient
        )


class Model:
    def __init__(self, inputs: int, classes: int) -> None:
        self.weights = np.zeros((inputs, classes), np.float32)

    def backward(self, images: Array, labels: Ints) -> Sums:
        """The cross-entropy of a batch, and its gradient."""
        inputs = images.reshape(len(images), -1).astype(np.float32) / 128 - 1
        logits = inputs @ self.weights
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances = odds / odds.sum(axis=1, keepdims=True)
        truth = (np.arange(len(labels)), labels)
        loss = float(-np.log(chances[truth]).sum())
        chances[truth] -= 1
        return Sums(len(labels), loss, int((logits.argmax(axis=1) == labels).sum()), inputs.T @ chances)

    def step(self, sums: Sums) -> None:
        """Descends along the mean gradient."""
        self.weights -= _LEARNING_RATE / sums.rows * sums.gradient
