"""A classifier of scikit-learn's digits, whose activation is a formula: `python digits.py`."""

import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import torch_ops as to

lib = to.Library("digits")


@lib.formula
def silu(x):
    return x * to.sigmoid(x)


class Classifier(torch.nn.Module):
    def __init__(self, activation=silu):
        super().__init__()
        self.hidden = torch.nn.Linear(64, 48)
        self.activation = activation
        self.scores = torch.nn.Linear(48, 10)

    def forward(self, images):
        return self.scores(self.activation(self.hidden(images)))


def load():
    """The sets for training and for testing."""
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = pixels.float() / 16
    return TensorDataset(images[:1500], labels[:1500]), TensorDataset(images[1500:], labels[1500:])


def train(model, data, epochs=10):
    """Returns the loss of every step."""
    order = torch.Generator().manual_seed(0)
    loader = DataLoader(data, batch_size=50, shuffle=True, generator=order)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    losses = []
    for _ in range(epochs):
        for images, labels in loader:
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def export(model):
    batch = {"images": {0: torch.export.Dim("batch")}}
    return torch.export.export(model, (torch.zeros(2, 64),), dynamic_shapes=batch)


if __name__ == "__main__":
    training, testing = load()
    classifier = Classifier()
    train(torch.compile(classifier, fullgraph=True), training)
    images, labels = testing.tensors
    predicted = export(classifier).module()(images).argmax(1)
    print(f"{(predicted == labels).float().mean():.1%} of the held-out digits are right")
