"""Seeded sequences of what users do to a run, held against a simple model of its folder.

YOKE_TEST_SEEDS sets how many sequences are tried.
"""

import json
import os
import random
import re
import signal
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import tensors
from harness import WEIGHTS, digest, metrics, summary, trainer_pids, wait_until
from test_checkpoints import steps_saved
from test_lost_work import contents

SAMPLES, VALIDATED = 200, 100
FIRST = {"lr": 0.01, "batch-per-gpu": 8, "momentum": 0.5}
FIXED = "--model mlp --data data --precision fp32 --epochs 100000"
FIXED += " --schedule constant --warmup-epochs 0"
SAVE_EVERY = 7


def checkpoint_at(step):
    return Path(f"run/checkpoints/step-{step:09}")


def stored_state(step):
    return json.loads((checkpoint_at(step) / "state.json").read_text()) if step > 0 else None


@dataclass
class Model:
    """What the manual says that the folder holds."""

    flags: dict = field(default_factory=dict)  # These are the stored flags, by value.
    batch: int = 0
    lr_batch: int = 0
    lines: list = field(default_factory=list)  # Each saved step has (epoch, samples seen, lr).
    model_step: int | None = None

    @property
    def step(self):
        return len(self.lines)

    def started_with(self, typed, ranks):
        """Returns the model after a start with these flags, before it has made a step."""
        changed = {name for name, value in typed.items() if self.flags.get(name) != value}
        after = Model(self.flags | typed, self.batch, self.lr_batch, self.lines[:], self.model_step)
        for name, other, factor in (
            ("batch-per-gpu", "global-batch", ranks),
            ("global-batch", "batch-per-gpu", 1),
        ):
            if name in changed:
                after.flags.pop(other, None)
                after.batch = min(typed[name] * factor, SAMPLES)
                if "lr" in changed:
                    after.lr_batch = min(typed[name], SAMPLES)
        return after

    def train_to(self, step):
        while self.step < step:
            epoch, position = divmod(self.lines[-1][1] if self.lines else 0, SAMPLES)
            seen = epoch * SAMPLES + min(position + self.batch, SAMPLES)
            self.lines.append((epoch + 1, seen, self.flags["lr"] * self.batch / self.lr_batch))


class User:
    def __init__(self, shell, seed):
        self.shell = shell
        self.random = random.Random(seed)
        self.model = Model()
        self.history = []  # These are the ranks and the model of each start that saved steps.

    def command(self):
        """Returns flags as they are typed, the ranks, and the model of such a start."""
        choose = self.random.choice
        if self.model.step == 0:
            typed, text = FIRST, FIXED
        else:
            typed = {name: value for name, value in self.model.flags.items() if choose([0, 1])}
            text = choose(["", FIXED, "--seed 00 --model MLP"])
            if choose([0, 1]):
                typed["lr"] = choose([0.002, 0.005, 0.01])
            if choose([0, 1]):
                typed = {name: typed[name] for name in typed if "batch" not in name}
                typed[choose(["batch-per-gpu", "global-batch"])] = choose([8, 16, 24, 256])
        for name, value in typed.items():
            text += f" --{name} " + choose(["{}", "0{}" if "batch" in name else "{:e}"]).format(
                value
            )
        ranks = choose([1, 2, 3])
        print(f"{ranks} ranks at step {self.model.step}: {text}")
        return text, ranks, self.model.started_with(typed, ranks)

    def saved(self, ranks, model, step):
        if step > model.step:
            self.history.append((ranks, model))
        model.train_to(step)
        self.model = model

    def finish(self):
        flags, ranks, model = self.command()
        model.model_step = model.step + self.random.randint(1, 30)
        result = self.shell.train(f"{flags} --steps {model.model_step}", ranks).summary
        assert (result["status"], result["resumed_from_step"]) == ("done", model.step)
        self.saved(ranks, model, model.model_step)

    def interrupt(self, number):
        flags, ranks, model = self.command()
        enough = max(len(metrics()), model.step) + self.random.randint(1, 20)
        running = self.shell.start(
            f"exec yrun --yoke-local -n{ranks} trainer {flags} --out run"
            f" --checkpoint-every {SAVE_EVERY}"
        )
        wait_until(lambda: len(metrics()) >= enough or running.child.poll() is not None)
        os.kill(trainer_pids()[self.random.randrange(ranks)], number)
        running.wait(75 if number == signal.SIGTERM else None)
        return ranks, model

    def stop(self):
        ranks, model = self.interrupt(signal.SIGTERM)
        model.model_step = len(metrics())
        assert (summary()["status"], summary()["steps"]) == ("stopped", model.model_step)
        self.saved(ranks, model, model.model_step)

    def kill(self):
        before = stored_state(self.model.step)
        ranks, model = self.interrupt(signal.SIGKILL)
        newest = max(steps_saved(), default=0)
        # One save may be under way, and the next waits for it.
        assert newest >= model.step and newest >= len(metrics()) - 2 * SAVE_EVERY
        # A start at an epoch's end validates, and may save that step again with its own flags.
        if newest > model.step or stored_state(newest) != before:
            self.saved(ranks, model, newest)

    def change_what_must_stay(self):
        if self.model.step == 0:
            return
        before = contents("run")
        flag = self.random.choice(["--seed 1", "--optimizer adam", "--data synthetic:1x28x28:10"])
        self.shell.train(flag, 2, status=2).says("another folder")
        assert contents("run") | {Path("run/.lock"): b""} == before | {Path("run/.lock"): b""}

    def evaluate(self):
        step = self.model.step
        done = self.shell.train("--evaluate", self.random.choice([1, 3]), status=0 if step else 2)
        if step == 0:
            return
        checkpoint = checkpoint_at(step)
        source = "run/model.safetensors" if self.model.model_step == step else checkpoint
        assert f"{WEIGHTS}{source}, from step {step}, in fp32" in done.err
        card = stored_state(step)["card"]
        right = tensors.mlp_score(checkpoint / "tensors.safetensors", card, VALIDATED)
        assert re.search(r"\((\d+) of (\d+)\)", done.out).groups() == (f"{right}", f"{VALIDATED}")

    def check_folder(self):
        model = self.model
        assert max(steps_saved(), default=0) == model.step
        assert Path("run/model.safetensors").exists() == (model.model_step is not None)
        lines = metrics()
        assert [line["step"] for line in lines] == list(range(1, len(lines) + 1))
        found = [(line["epoch"], line["samples_seen"], line["lr"]) for line in lines[: model.step]]
        assert found == [pytest.approx(line) for line in model.lines]


@pytest.mark.parametrize("seed", range(int(os.environ.get("YOKE_TEST_SEEDS", 2))))
def test_the_folder_holds_what_the_model_says(shell, seed):
    tensors.write_idx("data", SAMPLES, VALIDATED)
    user = User(shell, seed)
    actions = [user.finish, user.stop, user.kill, user.kill, user.evaluate, user.evaluate] * 2
    actions.append(user.change_what_must_stay)
    user.random.shuffle(actions)
    for action in [*actions, user.finish]:
        print(action.__name__)
        action()
        user.check_folder()

    # The same changes at the same steps, with no signal and no kill, give the same run.
    for ranks, model in user.history:
        flags = f"{FIXED} --momentum {model.flags['momentum']} --global-batch {model.batch}"
        flags += f" --lr {model.flags['lr']} --lr-batch {model.lr_batch}"
        shell.train(f"{flags} --steps {model.step}", ranks, "calm")
    assert digest(summary("calm")) == digest(summary())
    assert [line["loss"] for line in metrics("calm")] == [line["loss"] for line in metrics()]
