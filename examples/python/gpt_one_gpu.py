"""Usage: SCRIPT TEXT EPOCHS. Fine-tunes DistilGPT2 on a text file."""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME, LENGTH = "distilbert/distilgpt2", 64


def main(text: str, epochs: int) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    tokens = AutoTokenizer.from_pretrained(NAME).encode(Path(text).read_text(), verbose=False)
    data = torch.tensor(tokens).unfold(0, LENGTH, LENGTH)
    model = AutoModelForCausalLM.from_pretrained(NAME).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    for epoch in range(epochs):
        losses = []
        for indices in torch.randperm(len(data)).split(8):
            optimizer.zero_grad()
            passages = data[indices].to(device)
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                loss = model(passages, labels=passages).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch + 1}: loss {torch.tensor(losses).mean():.3f}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
