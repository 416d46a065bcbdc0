"""Fine-tunes a language model on a tokenized Arrow or Parquet set, such as one from `Dataset.save_to_disk`.

    python examples/fine_tuning.py [DATA] [--vocabulary 50257]

DATA has `input_ids`, `attention_mask` and `labels`. They are padded with the pad token, 0 and -100, with no collator.
"""

import argparse

import made_up
import torch
from torch import nn

import shardfeed


class TinyModel(nn.Module):
    """Stands in for a Hugging Face causal model: it takes the same arguments, and shifts the labels itself."""

    def __init__(self, vocabulary):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 32)
        self.attention = nn.MultiheadAttention(32, 2, batch_first=True)
        self.head = nn.Linear(32, vocabulary)

    def forward(self, input_ids, attention_mask, labels):
        states = self.embedding(input_ids)
        future = torch.ones(input_ids.shape[1], input_ids.shape[1], dtype=torch.bool).triu(1)
        states = states + self.attention(states, states, states, attention_mask == 0, attn_mask=future)[0]
        return nn.functional.cross_entropy(self.head(states)[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", nargs="?")
parser.add_argument("--vocabulary", type=int, default=64)
parser.add_argument("--pad-token", type=int, default=63)
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()

torch.manual_seed(0)
model = TinyModel(options.vocabulary)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

with shardfeed.local() as feed:
    loader = feed.register(options.data or made_up.dialogues()).loader(
        16,
        fields=["input_ids", "attention_mask", "labels"],
        bucket_by="input_ids",  # similar lengths share a batch, so little of it is padding
        pad_value=options.pad_token,  # one value never reaches labels or a mask
        dtype="int64",  # whatever they are stored as
        framework="torch",
    )
    for epoch in range(options.epochs):
        tokens = targets = padded = 0
        for batch in loader:
            loss = model(**batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            tokens += batch["attention_mask"].sum()
            targets += (batch["labels"] != -100).sum()
            padded += batch["input_ids"].numel()
        print(f"epoch {epoch} tokens {tokens} targets {targets} padding {padded - tokens} loss {loss.item():.6f}")
