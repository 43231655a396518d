"""A program's mistakes are exceptions. This process is the only rank of these tests."""

import collections
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import yoke
from harness import digest, metrics, summary
from own_loop import Tally, small
from torch import nn
from torch.utils.data import DataLoader


@pytest.fixture
def world():
    return yoke.join_world(device="cpu")


def run(parallel, step, loader=None):
    for _ in parallel.epochs():
        for _ in parallel.batches(loader):
            step()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": 0}, "takes the batch on one GPU, not 0"),
        ({"scaling": "cubic"}, "scaling takes one of linear, sqrt, none, not 'cubic'"),
        ({"batch": 50, "drop_last": True}, "do not fill a global batch of 50"),
        ({"model": nn.Linear(2, 1, device="meta")}, "first move the model to world.device"),
        ({"model": nn.DataParallel(nn.Linear(2, 1))}, "nn.DataParallel already wraps the model"),
        ({"model": nn.LazyLinear(1)}, "has no shape yet"),
    ],
)
def test_bad_input_is_a_value_error(world, options, message):
    with pytest.raises(ValueError, match=message):
        small(world, **options)


def test_a_count_must_be_an_integer(world):
    with pytest.raises(TypeError, match="batch takes an integer, not 8.0"):
        small(world, batch=32 / 4)


def test_ddp_and_fsdp_are_refused_by_name(world):
    from torch.distributed.fsdp import fully_shard

    distributed = torch.distributed
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    wrapped = torch.compile(nn.parallel.DistributedDataParallel(nn.Linear(2, 1)))
    with pytest.raises(ValueError, match="DDP already wraps the model"):
        small(world, wrapped)
    model = nn.Sequential(collections.OrderedDict(block=nn.Linear(2, 1)))
    fully_shard(model.block)
    with pytest.raises(ValueError, match="FSDP already wraps block"):
        small(world, model)


def test_another_models_folder_is_refused(world):
    run(*small(world))
    with pytest.raises(ValueError, match="holds another run: parameter weight is"):
        small(world, nn.Linear(2, 3))


def test_a_loader_must_follow_the_sampler(world):
    parallel, step = small(world)
    with pytest.raises(ValueError, match="batch_sampler=parallel.sampler"):
        run(parallel, step, DataLoader(range(40), batch_size=2))
    with pytest.raises(RuntimeError, match="not over the loader itself"):
        list(DataLoader(range(40), batch_sampler=parallel.sampler))
    with pytest.raises(RuntimeError, match="one loop over epochs"):
        run(parallel, step)


def test_a_validation_must_use_its_own_batches(world):
    with pytest.raises(RuntimeError, match="have not been run"):
        small(world)[0].validation(10).log(accuracy=10)


def test_a_scaler_must_scale_the_loss(world):
    with pytest.raises(RuntimeError, match=r"takes scaler.scale\(loss\)"):
        run(*small(world, scaler=torch.amp.GradScaler("cpu")))
    with pytest.raises(ValueError, match=r"only to DataParallel\(scaler=\)"):
        small(world)[0].keep(scaler=torch.amp.GradScaler("cpu"))


def test_state_that_would_need_pickle_is_refused_before_training(world):
    parallel, tally = small(world)[0], Tally()
    tally.state["where"] = [Path()]
    with pytest.raises(TypeError, match=r"tally.state_dict\(\)\['where'\]\[0\] is a PosixPath"):
        parallel.keep(tally=tally)
    with pytest.raises(TypeError, match="has no state_dict"):
        parallel.keep(best=0.5)


def test_a_kept_state_comes_back_as_it_was_also_past_a_start_that_does_not_keep_it(world, capfd):
    state = {
        "scalars": [None, True, 2**70, 0.1, "é", b"\0\xff", b"", np.float32(0.1), {1}],
        (1, "key"): collections.Counter([3, 3]),
        "array": np.arange(6, dtype=np.uint16).reshape(2, 3).T,
        "strided": torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "complex": torch.rand(2, dtype=torch.complex64),
        "empty": torch.empty(0, 3, dtype=torch.bfloat16),
    }
    first, last = Tally(), Tally()
    first.state = state
    parallel, step = small(world, epochs=1)
    parallel.keep(tally=first)
    run(parallel, step)
    run(*small(world, epochs=2))
    assert "holds tally, which keep() was not given" in capfd.readouterr().err
    small(world, epochs=3)[0].keep(tally=last, new=Tally())
    assert "new is not in the checkpoint" in capfd.readouterr().err
    assert repr(last.state) == repr(state)
    assert last.state["strided"].stride() == state["strided"].stride()


@pytest.mark.parametrize("wrapper", [None, "SequentialLR", "ChainedScheduler"])
@pytest.mark.parametrize("is_made_first", [False, True])
def test_a_finished_cosine_goes_on_with_more_epochs(world, wrapper, is_made_first):
    def train(epochs, out):
        model = nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        def make_scheduler():
            schedulers = torch.optim.lr_scheduler
            parts = [schedulers.LinearLR(optimizer, total_iters=2)] if wrapper else []
            parts.append(schedulers.CosineAnnealingLR(optimizer, 5 * epochs))
            if wrapper == "SequentialLR":
                return schedulers.SequentialLR(optimizer, parts, [2])
            return schedulers.ChainedScheduler(parts) if wrapper else parts[0]

        scheduler = make_scheduler() if is_made_first else None
        parallel = yoke.DataParallel(
            world, model, optimizer, samples=5, batch=1, epochs=epochs, out=out
        )
        scheduler = scheduler or make_scheduler()
        parallel.keep(scheduler=scheduler)
        for _ in parallel.epochs():
            for _ in parallel.batches():
                parallel.backward(model.bias.sum())
                parallel.step(optimizer)
                scheduler.step()
        return [line["lr"] for line in metrics(out)]

    train(1, "run")
    assert train(2, "run")[5:] == train(2, "whole")[5:]


def test_a_second_data_parallel_takes_the_folder_from_one_that_never_started(world):
    first, _ = small(world)
    run(*small(world))
    assert first.steps == 0 and summary()["status"] == "done"


def test_a_run_that_diverges_raises(world):
    model = nn.Linear(2, 1)
    nn.init.constant_(model.weight, 3e38)
    with pytest.raises(yoke.JobError, match="NaN or infinite"):
        run(*small(world, model))
    assert summary()["status"] == "failed"


def test_an_exception_in_the_backward_pass_is_the_programs_own(world):
    model = nn.Linear(2, 1)
    model.weight.register_hook(lambda gradient: {}["missing"])
    with pytest.raises(KeyError, match="missing"):
        run(*small(world, model))
    run(*small(world))


@pytest.mark.parametrize("context", ["fork", "forkserver"])
def test_persistent_workers_do_not_keep_the_folder_locked(world, context):
    parallel, step = small(world, epochs=1)
    loader = DataLoader(
        range(40),
        batch_sampler=parallel.sampler,
        num_workers=1,
        persistent_workers=True,
        multiprocessing_context=context,
    )
    run(parallel, step, loader)
    run(*small(world, epochs=2))
    assert summary()["steps"] == 40 and digest(summary())


def test_a_stop_at_a_break_is_raised_by_the_next_epoch_and_signals_are_given_back(world):
    parallel, step = small(world)
    with pytest.raises(yoke.Stopped) as stopped:
        for _ in parallel.epochs():
            for _ in parallel.batches():
                step()
                os.kill(os.getpid(), signal.SIGINT)
                break
    assert stopped.value.code == 75 and summary()["status"] == "stopped" and parallel.steps == 1
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
