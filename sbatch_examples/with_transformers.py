"""A script for the Hugging Face Trainer. It does not mention yoke or Slurm."""

import gc

import torch
from accelerate import PartialState
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments


def train() -> None:
    arguments = TrainingArguments(
        "out", max_steps=5, save_strategy="no", use_cpu=not torch.cuda.is_available()
    )
    model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=2))
    texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (256, 16))]
    trainer = Trainer(model, arguments, train_dataset=texts)
    trainer.train()
    weights = trainer.accelerator.gather(model.lm_head.weight.detach()[None])
    if trainer.is_world_process_zero():
        print(f"{sum(torch.equal(each, weights[0]) for each in weights)} ranks agree")


if __name__ == "__main__":
    train()
    # Gloo can deadlock if the model is freed after the process group is destroyed.
    gc.collect()
    PartialState().destroy_process_group()
