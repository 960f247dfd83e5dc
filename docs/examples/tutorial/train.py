"""Trains the tutorial's model on made-up purchases, and saves a PyTorch checkpoint.

The shop has 40 users and 400 items, in four departments: items 0 to 99, 100 to 199, and so on.
Users 0 to 9 buy from the first department, users 10 to 19 from the second, and so on.
"""

import argparse

import torch
from torch import nn

DEPARTMENTS, USERS_EACH, ITEMS_EACH, WIDTH = 4, 10, 100, 4
LEARNING_RATE = 5


class Shop(nn.Module):
    """Predicts the next purchase from the user and the items that are already in the basket."""

    def __init__(self) -> None:
        super().__init__()
        self.user = nn.Embedding(DEPARTMENTS * USERS_EACH, WIDTH)
        self.item = nn.EmbeddingBag(DEPARTMENTS * ITEMS_EACH, WIDTH, mode="mean")
        for table in self.parameters():
            nn.init.uniform_(table, -0.1, 0.1)

    def forward(self, users: torch.Tensor, baskets: torch.Tensor) -> torch.Tensor:
        """Returns every item's score for each user."""
        return (self.user(users) + self.item(baskets)) @ self.item.weight.T


def make_purchases(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns `count` users, and four items that each of them bought."""
    users = torch.randint(DEPARTMENTS * USERS_EACH, (count,))
    first_items = users // USERS_EACH * ITEMS_EACH
    return users, first_items[:, None] + torch.randint(ITEMS_EACH, (count, 4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="the file to write")
    parser.add_argument("--steps", type=int, default=100, help="training steps")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    model = Shop()
    for _ in range(arguments.steps):
        users, items = make_purchases(256)
        loss = nn.functional.cross_entropy(model(users, items[:, :-1]), items[:, -1])
        model.zero_grad()
        loss.backward()
        for table in model.parameters():  # Plain SGD: torch.optim takes seconds to start.
            table.data -= LEARNING_RATE * table.grad
    torch.save(model.state_dict(), arguments.checkpoint)

    print(f"loss after {arguments.steps} steps: {loss:.3f}")
    pooled = model.item(torch.tensor([[1, 2, 3]]))[0]
    print("mean of items 1, 2 and 3:", *(f"{value:.6g}" for value in pooled))


if __name__ == "__main__":
    main()
