"""Usage: SCRIPT TEXT EPOCHS. Fine-tunes DistilGPT2 on a text file."""

import sys
from pathlib import Path

import torch
import yoke
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME, LENGTH = "distilbert/distilgpt2", 64


def main(text: str, epochs: int) -> None:
    world = yoke.join_world()
    device = world.device
    tokens = AutoTokenizer.from_pretrained(NAME).encode(Path(text).read_text(), verbose=False)
    data = torch.tensor(tokens).unfold(0, LENGTH, LENGTH)
    model = AutoModelForCausalLM.from_pretrained(NAME).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    parallel = yoke.DataParallel(
        world, model, optimizer, samples=len(data), batch=8, epochs=epochs, out="run"
    )

    for epoch in parallel.epochs():
        losses = []
        for indices in parallel.batches():
            optimizer.zero_grad()
            passages = data[indices].to(device)
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                loss = model(passages, labels=passages).loss
            loss = parallel.backward(loss)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            parallel.step(optimizer)
            losses.append(loss.detach())
        world.say(f"epoch {epoch + 1}: loss {torch.tensor(losses).mean():.3f}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
