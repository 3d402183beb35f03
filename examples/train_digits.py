"""Train a small CNN on scikit-learn's handwritten digits, eagerly and compiled."""

import time

import paddle
from paddle import nn
from sklearn.datasets import load_digits

import paddlefx

EPOCHS, BATCH, HELD_OUT = 5, 50, 297


def network():
    paddle.seed(0)
    return nn.Sequential(
        *(nn.Conv2D(1, 16, 3, padding=1), nn.BatchNorm2D(16), nn.ReLU()),
        *(nn.Conv2D(16, 32, 3, padding=1), nn.BatchNorm2D(32), nn.ReLU(), nn.MaxPool2D(2)),
        *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 4 * 4, 10)),
    )


def train(model, images, labels):
    """The mean loss of each epoch, the seconds that the last one took, and the test accuracy."""
    optimizer = paddle.optimizer.Momentum(0.01, parameters=model.parameters())
    curve = []
    for _ in range(EPOCHS):
        start, losses = time.perf_counter(), []
        for batch in paddle.randperm(len(images) - HELD_OUT).reshape([-1, BATCH]):
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(loss.item())
        curve.append(sum(losses) / len(losses))
        seconds = time.perf_counter() - start
    model.eval()
    guesses = model(images[-HELD_OUT:]).argmax(1)
    return curve, seconds, (guesses == labels[-HELD_OUT:]).astype("float32").mean().item()


digits = load_digits()
images = paddle.to_tensor(digits.images[:, None] / 16, "float32")
labels = paddle.to_tensor(digits.target, "int64")

eager = train(network(), images, labels)
compiled = train(paddlefx.compile(network(), full_graph=True), images, labels)

print(f"{'':16}{'eager':>8}{'compiled':>10}")
for epoch, losses in enumerate(zip(eager[0], compiled[0], strict=True), 1):
    print(f"loss in epoch {epoch} {losses[0]:8.4f}{losses[1]:10.4f}")
print(f"seconds an epoch{eager[1]:8.3f}{compiled[1]:10.3f}")
print(f"test accuracy   {eager[2]:8.3f}{compiled[2]:10.3f}")
