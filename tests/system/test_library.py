"""These tests drive DataParallel through tests/programs/own_model.cpp."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, TINY, digest, exhaustive, metrics, summary, torch_folder
from tensors import assert_same_parameters, distance, initial_own_weights, load, weights

OPTIMIZERS = ["sgd", "adam", "adamw", "rmsprop", "adagrad", "lbfgs", "own"]
INITIAL_WEIGHTS = {}


@pytest.fixture
def own(shell):
    def run(words, ranks=2, status=0):
        return shell.run(f"yrun --yoke-local -n{ranks} own_model {words}", status)

    return run


def start_of(shell, words):
    """Returns the initial weights of the model that the words name. They are made only once."""
    model = "".join(re.findall(r"model=\w+", words))
    if model not in INITIAL_WEIGHTS:
        INITIAL_WEIGHTS[model] = initial_own_weights(shell, model)
    return INITIAL_WEIGHTS[model]


def train_alone_and_on_ranks(shell, words, ranks=3):
    """Returns the weights that one plain process ends with, and those that the ranks end with.

    100 samples in batches of 14 leave two for the last batch, so some ranks get none of it.
    """
    shell.run(f"own_model plain=1 batch=14 {words} sparse=0")
    shell.run(f"yrun --yoke-local -n{ranks} own_model batch=14 global_batch=14 shuffle=0 {words}")
    assert digest(summary())
    return load("plain.safetensors"), weights("run")


def agrees_with_one_process(shell, words, ranks=3, within=1e-9):
    plain, ours = train_alone_and_on_ranks(shell, words, ranks)
    assert_same_parameters(plain, ours, start_of(shell, words), within)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_untidy_model_learns_as_in_one_process(shell, optimizer):
    agrees_with_one_process(shell, f"optimizer={optimizer}", within=1e-7)


@pytest.mark.parametrize(
    "words",
    [
        "clip=0.05",
        "pieces=3 clip=0.05",
        "every=2 clip=0.05",
        "every=3 epochs=3",
        "set_to_none=0",
        "sparse=1",
        "loader=1",
        "fault=plain_backward",
        "model=pair optimizer=adam",
    ],
)
def test_other_ways_to_step_learn_as_in_one_process(shell, words):
    agrees_with_one_process(shell, words)


@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_any_number_of_ranks_learns_the_same(shell, ranks):
    agrees_with_one_process(shell, "", ranks)


def test_the_comparison_with_one_process_rejects_a_wrong_learning_rate(shell, own):
    start = start_of(shell, "")
    shell.run("own_model plain=1 batch=14 rate=0.002")
    own("batch=14 global_batch=14 shuffle=0 rate=0.0022")
    with pytest.raises(AssertionError, match="these errors are not below"):
        assert_same_parameters(load("plain.safetensors"), weights("run"), start, within=0.05)


def test_parameters_of_other_types_and_layouts(shell):
    agrees_with_one_process(shell, "model=types optimizer=own rate=0.02", within=0.01)


def test_compressed_gradients_are_nearly_the_same_and_fewer_bytes(shell, own):
    for compress in (0, 1):
        own(f"compress={compress} out=run{compress}")
    assert digest(summary("run0")) != digest(summary("run1"))
    assert distance(weights("run0"), weights("run1")) < 1e-3
    assert_same_parameters(weights("run0"), weights("run1"), start_of(shell, ""), within=0.02)
    sent = [summary(f"run{compress}")["ranks"][0]["bytes_per_step"] for compress in (0, 1)]
    assert sent[0] / sent[1] == pytest.approx(4, rel=0.01)


def test_the_all_reduce_overlaps_the_backward_pass_though_some_parameters_are_unused(own):
    lines = re.findall(r"^0: (.*overlapped)", own("overlap=1 epochs=1").out, re.M)
    assert lines[-4:] == ["overlapped"] * 4  # The earlier steps find the unused parameters.


@pytest.mark.parametrize(
    ("words", "factor"), [("optimizer=sgd", 4), ("optimizer=adam", 2), ("optimizer=own", 2)]
)
def test_the_learning_rate_is_scaled_and_warmed_up_under_the_programs_own_schedule(
    own, words, factor
):
    done = own(f"model=norm samples=320 epochs=10 rate=0.01 {words}", 4)
    assert (
        "batch  8 a rank x 4 = 32" in done.err
        and f"= {0.01 * factor}, warmed up from 0.01" in done.err
    )
    rates = [line["lr"] for line in metrics()]
    assert (rates[0], rates[10], rates[99]) == pytest.approx(
        (0.01, 0.008 * factor, 0.01 * 0.8**9 * factor)
    )
    assert rates[0] < rates[2] < 0.01 * factor == pytest.approx(summary()["peak_lr"])


@pytest.mark.parametrize(("words", "count"), [("", 67), ("loader=1", 67), ("drop_last=1", 48)])
def test_each_sample_comes_once_an_epoch_in_a_new_order(own, words, count):
    out = own(f"model=norm samples=67 batch=8 show=1 {words}", 3).out
    epochs = [" ".join(re.findall(rf"epoch {epoch} has (.*)", out)).split() for epoch in (0, 1)]
    assert [(len(each), len(set(each))) for each in epochs] == [(count, count)] * 2
    assert re.findall("0: epoch 0 has (.*)", out) != re.findall("0: epoch 1 has (.*)", out)
    assert summary()["samples_seen"] == 2 * count


def test_a_short_batch_leaves_no_rank_with_one_sample_for_batch_norm(own):
    own("model=norm samples=27 batch=8", 3)
    assert summary()["samples_seen"] == 54


def test_buffers_are_the_ranks_mean_after_each_epoch(own):
    out = own("model=norm samples=96 show=1 epochs=3", 3).out
    digests = [re.findall(rf"{rank}: buffers (\w+)", out) for rank in range(3)]
    assert digests[0] == digests[1] == digests[2] and len(set(digests[0])) == 3
    model = weights("run")
    assert (
        model["seen"] == pytest.approx(3 * sum(range(96)) / 3) and np.isneginf(model["mask"]).all()
    )


@pytest.mark.parametrize(
    ("differ", "message"),
    [
        ("shape", "models differ: parameter extra is here, and not on rank 0"),
        ("width", "parameter never.weight is Double [1, 2] here, and Double [1, 1] on rank 0"),
        ("layout", "parameter shared.weight is Double [256, 256] with strides [1, 256] here"),
        ("samples", "options differ: .samples is 101 here, and 100 on rank 0"),
    ],
)
def test_ranks_that_differ_are_told_how(own, differ, message):
    own(f"differ={differ}", 3, 2).says("rank 2 on", message)
    assert not Path("run").exists()


def test_a_parameter_that_one_rank_has_frozen_stays_the_same_on_all(own):
    assert (
        "on rank 1, parameter head.bias is frozen here, and trained on rank 0"
        in own("differ=frozen").err
    )
    assert digest(summary())


@pytest.mark.parametrize(
    "words",
    [f"optimizer={name}" for name in ("sgd", "adam", "lbfgs", "own")]
    + [exhaustive(f"optimizer={name}") for name in ("adamw", "rmsprop", "adagrad")]
    + ["model=norm loader=1 cache=1", "model=types", "model=pair", "every=3"],
)
def test_a_stopped_run_goes_on_to_the_very_same_weights(own, words):
    words = f"samples=96 epochs=3 checkpoint_steps=1 recomputed=1 {words}"
    own(f"{words} out=whole")
    stopped = own(f"{words} fault=signal", status=75).says("stopped on a signal and saved step 4")
    assert "finished" not in stopped.out and summary()["status"] == "stopped"
    assert "resume from step 4" in own(words).err
    assert (
        Path("run/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    )
    assert metrics() == metrics("whole") and len(metrics()) > 4


def test_a_signal_in_an_epochs_last_batch_lets_the_epoch_end(own):
    words = "model=norm samples=48 epochs=3 show=1"
    assert own(f"{words} fault=signal fault_step=2", status=75).out.count("buffers") == 2
    assert own(words).out.count("buffers") == 4


def test_old_checkpoints_are_removed_in_a_program_that_links_libtorch_so(shell):
    """The wheels' libtorch.so replaces std::filesystem::remove_all() with one that crashes."""
    command = "own_model samples=96 epochs=2 checkpoint_steps=1 out=run"
    shell.run(f"env LD_PRELOAD={torch_folder()}/lib/libtorch.so {command}")
    assert summary()["steps"] > 3 and len(list(Path("run/checkpoints").iterdir())) == 3


def test_a_killed_run_goes_on_from_its_checkpoint_on_other_ranks(shell, own):
    own("out=whole")
    assert "rank 1 on" in own("checkpoint_steps=2 fault=kill fault_step=9", status=None).err
    assert "on 3 ranks, not 2: the stored global batch of 16" in own("", 3).err
    assert (
        summary()["resumed_from_step"] in (6, 8)
        and distance(weights("whole"), weights("run")) < 1e-12
    )
    assert_same_parameters(weights("whole"), weights("run"), start_of(shell, ""), within=1e-9)


def test_a_finished_run_says_so_and_can_be_trained_further_at_another_learning_rate(own):
    own("")
    assert "finished" in own("").says("has finished already, after 14 steps").out
    assert "now SGD's learning rate is 0.001 (was 0.002)" in own("epochs=3 rate=0.001").err
    assert metrics()[-1]["lr"] == pytest.approx(0.001 * 2 * 0.8**2) and summary()["steps"] == 21


def test_changed_options_are_applied_on_a_resume(own):
    for out, words in (("same", ""), ("decay", "decay=0"), ("batch", "global_batch=50")):
        own(f"epochs=1 out={out}")
        done = own(f"out={out} {words}")
    assert (
        "now .global_batch is 50 (was the default)" in done.err
        and summary("batch")["steps"] == 7 + 2
    )
    assert digest(summary("same")) != digest(summary("decay"))


def test_leaving_the_loops_early_ends_the_run(own):
    own("steps=9 epochs=5")
    assert (summary()["status"], summary()["steps"]) == ("done", 9)
    own("steps=9 epochs=5").says("has finished already")


def test_another_runs_folder_is_refused_and_left_whole(shell, own):
    own("")
    shell.train(f"{TINY} --steps 1", out="images")
    before = {path: path.read_bytes() for path in Path().rglob("*.safetensors")}
    own("model=norm", status=2).says(
        "run holds another run: parameter first.weight is here, and not there"
    )
    own("optimizer=adam", status=2).says("optimizer 0 is Adam over")
    own("samples=99", status=2).says(".samples is 99 here, and 100 there")
    own("out=images", status=2).says("images holds a run of another program")
    shell.train(TINY, status=2).says("run holds a run of another program")
    assert {path: path.read_bytes() for path in Path().rglob("*.safetensors")} == before


def test_a_stored_run_of_format_1_goes_on(shell, own):
    shutil.copytree(ROOT / "tests/fixtures/library-run-format-1", "run")
    words = "model=norm optimizer=adam samples=48 dropout=0"
    assert "resume from step 2" in own(words).err
    own(f"{words} out=whole")
    whole, resumed = weights("whole"), weights("run")
    for name in whole.keys() - {"mask"}:
        assert distance(whole, resumed, name.__eq__) < 1e-6, name
    # Batch norm cancels the first bias, so its update is only rounding.
    start = {name: each for name, each in start_of(shell, words).items() if name != "first.bias"}
    assert_same_parameters(whole, resumed, start, within=1e-6)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("batch=0", 2, ".batch takes the batch on one GPU, not 0"),
        ("samples=10 drop_last=1", 2, "10 samples do not fill a global batch of 16"),
        ("fault=late_backward", 1, "a backward pass came after"),
        ("fault=skip fault_step=2", 1, "in different batches"),
        ("loader=2", 1, "without drop_last"),
        ("fault=retry", 1, "has failed with an all-reduce under way"),
        ("fault=no_graph", 1, "does not require grad"),
        ("fault=new_group", 1, "has been given more parameters"),
        ("rate=1e200", 1, "has become NaN"),
        ("fault=throw", 1, "in training after step 3, failed: a made-up fault"),
        # The timeout also bounds the first barrier, which a busy machine may delay for seconds.
        ("fault=stall timeout=8", 1, "in training after step 3, has made no progress"),
    ],
)
def test_a_mistake_is_one_message(own, words, status, message):
    own(words, status=status).says(message)


def test_an_exception_reaches_the_programs_own_handler(own):
    assert "caught a made-up fault" in own("fault=throw catch=1", status=7).err
    own("fault=signal catch=1 out=other", status=75)


def test_weights_that_drift_apart_are_named(own):
    assert "parameter alias.bias is no longer the same" in own("fault=drift").err.replace(
        "shared.", "alias."
    )


def test_a_validation_that_outlasts_the_timeout_is_no_hang(own):
    assert own("fault=long_validation afterwards=6 timeout=3 epochs=1").out.count("finished") == 2


def test_a_stop_does_not_wait_for_a_long_validation(own):
    words = "model=norm samples=48 epochs=3 show=1"
    assert (
        own(f"{words} fault=long_validation signal=1 fault_step=5", status=75).out.count("buffers")
        == 2
    )
    assert own(words).out.count("buffers") == 4 and summary()["steps"] == 9


def test_a_signal_in_the_last_batch_lets_the_program_finish(own):
    assert (
        own("fault=signal fault_step=13").out.count("finished") == 2
        and summary()["status"] == "done"
    )


def test_two_runs_of_one_program_get_a_folder_each(shell):
    done = shell.run("yrun --yoke-local -n2 own_model model=norm runs=2 out=", YOKE_RUN_ID="job")
    assert not done.messages and len(list(Path("runs").glob("job-*/model.safetensors"))) == 2


def test_the_trace_and_the_report(shell, own):
    own("samples=800 epochs=3 trace=1")
    events = json.loads(Path("run/trace.json").read_text())["traceEvents"]
    assert [e["args"]["step"] for e in events if e["name"] == "update" and e["pid"] == 1] == list(
        range(1, 151)
    )
    assert "Untidy on 2 ranks, done at step 150" in shell.run("yoke report run").out
    assert "Samples a second" in Path("run/report.html").read_text()


def test_many_ranks_on_little_data_are_not_scaled_past_it_and_get_warnings(own):
    done = own("model=norm samples=12 batch=8 rate=0.01", ranks=3)
    assert summary()["peak_lr"] == pytest.approx(0.01 * 12 / 8)
    assert "at most 2 training steps" in done.err and "batch norm sees only 4 samples" in done.err
