"""These tests train exported models, and compare the results with eager PyTorch's."""

import copy
import re
import shutil
from pathlib import Path

import pytest
import tensors
import timm
import torch
import torchvision
import transformers
import yoke
from exporting import check_predictions, export, heads_of, write_pictures
from harness import digest, exhaustive, metrics, summary
from odd_model import OddModel, Residual, WritesThroughAView
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

MODEL = "--model model.pt2 --data data"
PLAIN_SGD = (
    "--optimizer sgd --clip 0 --weight-decay 0 --label-smoothing 0 --augment none "
    "--val-fraction 0 --precision fp32 --schedule constant"
)


def from_timm(name, **options):
    return lambda: timm.create_model(name, num_classes=3, **options)


def from_torchvision(name, **options):
    return lambda: torchvision.models.get_model(name, num_classes=3, **options)


def small_transformers_vit():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=32, num_hidden_layers=1, num_labels=3, **sizes)
    return transformers.ViTForImageClassification(config)


def published_vit():
    return transformers.ViTForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", num_labels=3, ignore_mismatched_sizes=True
    )


SMALL_SWIN = {"img_size": 32, "window_size": 4, "embed_dim": 8, "depths": (2, 1)}
MODELS = {
    "odd": OddModel,
    "writes through a view": WritesThroughAView,
    "residual": Residual,
    "torchvision resnet18": from_torchvision("resnet18"),
    "timm small convnext": from_timm("test_convnext"),
    "timm small efficientnet": from_timm("test_efficientnet"),
    "timm small swin": from_timm("swin_tiny_patch4_window7_224", num_heads=(2, 2), **SMALL_SWIN),
    "transformers small vit": small_transformers_vit,
}
WHOLE_MODELS = {
    "timm resnet50": (from_timm("resnet50"), 96),
    "timm vit": (from_timm("vit_tiny_patch16_224"), 224),
    "timm convnext": (from_timm("convnext_tiny"), 64),
    "timm efficientnet": (from_timm("efficientnet_b0"), 96),
    "timm swin": (from_timm("swin_tiny_patch4_window7_224"), 224),
    "torchvision vit": (from_torchvision("vit_b_32", image_size=64), 64),
    "torchvision convnext": (from_torchvision("convnext_tiny"), 64),
    "torchvision efficientnet": (from_torchvision("efficientnet_b0"), 96),
    "torchvision swin": (from_torchvision("swin_t"), 64),
    "torchvision googlenet": (from_torchvision("googlenet", init_weights=False), 96),
    "google/vit-base-patch16-224": (published_vit, 224),
}


def without_noise_or_zeros(model):
    """Turns dropout off. Scales that start at zero would hide whole branches, so they are moved."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Dropout | torchvision.ops.StochasticDepth):
            layer.p = 0.0
        if isinstance(layer, timm.layers.DropPath):
            layer.drop_prob = 0.0
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.squeeze().dim() <= 1 or not parameter.any():
                parameter += 0.1 * torch.randn_like(parameter)
    return model if model.training else model.train()


def eager_loss(model, images, labels):
    """Returns the main head's loss, and the one to learn from."""
    main, *auxiliary = (F.cross_entropy(head, labels) for head in heads_of(model(images)))
    return main.item(), main + 0.3 * sum(auxiliary)


@pytest.mark.parametrize(
    ("name", "side"),
    [(name, 32) for name in MODELS]
    + [exhaustive(name, side) for name, (_, side) in WHOLE_MODELS.items()],
)
def test_a_step_gives_pytorchs_loss_and_gradients_and_the_weights_load_back(shell, name, side):
    torch.manual_seed(0)
    images, labels = write_pictures(size=(side, side))
    make = MODELS.get(name) or WHOLE_MODELS[name][0]
    model = export(without_noise_or_zeros(make()), size=(side, side))
    shell.train(f"{MODEL} {PLAIN_SGD} --global-batch 12 --lr 1e-3 --steps 1 --kernels fused")

    # In double precision, the reference adds no rounding of its own.
    precise = copy.deepcopy(model) if name == "odd" else copy.deepcopy(model).double()
    loss, objective = eager_loss(precise, images.to(next(precise.parameters()).dtype), labels)
    objective.backward()
    assert metrics()[0]["loss"] == pytest.approx(loss, rel=1e-4)
    expected = {n: p.grad.numpy() for n, p in precise.named_parameters() if p.grad is not None}
    gradients = tensors.momentum("run")
    assert gradients.keys() == expected.keys()
    # In float32, PyTorch's own gradient of this GoogLeNet is 1.5% from the precise one.
    assert tensors.distance(expected, gradients) < (0.03 if "googlenet" in name else 2e-3)
    saved = load_file("run/model.safetensors")
    for key, value in precise.state_dict().items():
        if key not in expected and key != "second.weight":
            torch.testing.assert_close(saved[key].to(value.dtype), value, rtol=1e-3, atol=1e-4)
    check_predictions(shell, "--out run", model, images)


@pytest.mark.parametrize(
    ("make", "ranks", "flags"),
    [(OddModel, 3, "--sync-bn"), (WritesThroughAView, 2, "--micro-batch 4")],
)
def test_several_ranks_agree_with_a_plain_loop(shell, make, ranks, flags):
    torch.manual_seed(0)
    images, labels = write_pictures()
    model = export(make())
    start = {name: value.numpy().copy() for name, value in model.state_dict().items()}
    done = shell.train(f"{MODEL} {PLAIN_SGD} --global-batch 12 --lr 0.01 --epochs 4 {flags}", ranks)
    assert digest(done.summary)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), []
    for _ in range(4):
        optimizer.zero_grad()
        loss, objective = eager_loss(model, images, labels)
        objective.backward()
        optimizer.step()
        losses.append(loss)
    assert [line["loss"] for line in metrics()] == pytest.approx(losses, rel=1e-4)
    names = [name for name in start if name != "mask"]
    expected = {name: model.state_dict()[name].numpy() for name in names}
    found = {name: tensors.weights("run")[name] for name in names}
    assert tensors.distance(tensors.update(start, expected), tensors.update(start, found)) < 1e-3


def test_a_run_resumes_bit_for_bit_without_the_original_file(shell):
    # The 33 pictures that are trained on leave a last batch of one.
    write_pictures(count=12)
    export(OddModel(noise=0.2))
    flags = f"{MODEL} --global-batch 8 --epochs 3 --precision fp32"
    unbroken = shell.train(flags, 2, "unbroken")
    assert unbroken.summary["samples_seen"] == 3 * 33
    assert "recipe 3 epochs of adamw" in unbroken.out and "mean 0.5,0.4,0.3" in unbroken.out
    shell.train(f"{flags} --steps 3", 2)
    # A requeued script exports its model again, with other random weights.
    export(OddModel(noise=0.2))
    shell.train(f"{flags} --steps 7", 2)
    Path("model.pt2").unlink()
    shutil.copytree("run", "resized")
    assert shell.train(flags, 2).summary["resumed_from_step"] == 7
    assert Path("run/model.safetensors").read_bytes() == (
        Path("unbroken/model.safetensors").read_bytes()
    )
    resized = shell.train("", 3, "resized").summary
    assert (resized["status"], resized["global_batch"], resized["steps"]) == ("done", 8, 15)
    score = f"({summary()['eval']['correct']} of 3)"
    assert score in shell.run("trainer --evaluate --init run/checkpoints/step-*15").out


def test_dropout_draws_anew_for_each_step(shell):
    write_pictures()
    losses = {}
    for noise in (0.0, 0.3):
        export(OddModel(noise=noise))
        shell.train(f"{MODEL} {PLAIN_SGD} --global-batch 12 --lr 1e-30 --epochs 3", out=f"r{noise}")
        losses[noise] = torch.tensor([line["loss"] for line in metrics(f"r{noise}")])
    assert losses[0.3].diff().abs().min() > 1e-3 and losses[0.3].std() > 3 * losses[0.0].std()


@pytest.mark.parametrize("flags", ["--precision bf16", "--precision fp16"])
def test_the_default_recipe_learns_through_the_plugin(slurm, flags):
    torch.manual_seed(0)
    tensors.write_idx("data", 600, 100)
    small = {"patch_size": 7, "embed_dim": 32, "depth": 1, "num_heads": 2, "drop_path_rate": 0.1}
    model = timm.models.VisionTransformer(28, in_chans=1, num_classes=10, **small)
    yoke.export(model, torch.zeros(1, 1, 28, 28), "model.pt2")
    slurm().run(f"srun --gres=gpu:2 trainer {MODEL} --out run --lr 3e-3 --epochs 12 {flags}")
    result = summary()
    assert result["eval"]["correct"] > 30 and digest(result) and result["verdict"]["cause"]


def test_the_batch_search(shell):
    # It picks by the machine's speed, so what a few steps then learn is not checked.
    write_pictures(count=16)
    export(OddModel())
    done = shell.train(f"{MODEL} --epochs 1 --batch-per-gpu auto", ranks=2)
    (batch,) = re.findall(r"(\d+) is the fastest", done.out)
    assert done.summary["global_batch"] == 2 * int(batch) and digest(done.summary)


def test_fine_tuning_and_weights_from_elsewhere(shell):
    size = (24, 40)
    images, _ = write_pictures(size=size)
    write_pictures("more", classes=4, size=size)
    model = export(OddModel(), size=size)
    check_predictions(shell, "--model model.pt2", model, images, weights=None)
    shell.train(f"{MODEL} --steps 2")
    check_predictions(shell, "--out run", model, images)

    export(OddModel(classes=4), "four.pt2", size)
    done = shell.train("--model four.pt2 --init run --data more --lr 1e-30 --steps 1", out="tuned")
    assert "with a new head for 4 classes" in done.out
    first, tuned = tensors.weights("run"), tensors.weights("tuned")
    assert (first["conv.weight"] == tuned["conv.weight"]).all()

    other = WritesThroughAView()
    export(WritesThroughAView(), "plain.pt2", size)
    save_file({f"module.{name}": each for name, each in other.state_dict().items()}, "ddp.st")
    check_predictions(shell, "--model plain.pt2 --init ddp.st", other, images, weights=None)
