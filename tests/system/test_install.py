"""These tests check cmake --install, the packages, and the examples against an installed copy."""

import re
from pathlib import Path

import pytest
from harness import AS_HOSTS, BUILD, ROOT, TINY, digest, prose_of, summary

HIDE_BUILD = f"unshare -rm sh -c 'mount -t tmpfs none {BUILD} && exec \"$@\"' sh"


@pytest.fixture
def prefix(shell):
    shell.run(f"cmake --install {BUILD} --prefix opt")
    return Path("opt").resolve()


def test_each_component_works_without_the_build_and_the_later_ones(shell):
    def install(component):
        shell.run(f"cmake --install {BUILD} --prefix opt --component {component}")

    install("tools")
    assert (
        Path("opt/share/yoke/yoke.conf").read_text()
        == f"optional {Path.cwd()}/opt/lib/spank_yoke.so\n"
    )
    assert (
        shell.run(f"{HIDE_BUILD} opt/bin/yrun --yoke-local -n2 printenv WORLD_SIZE").out == "2\n2\n"
    )
    assert not re.search(
        "ucp|torch|cuda|libyoke", shell.run("ldd opt/bin/* opt/libexec/yoke/yoke-*").out
    )
    install("runtime")
    assert "right on 2 ranks" in shell.run(f"{HIDE_BUILD} opt/bin/yoke doctor").out
    install("trainer")
    shell.run(
        f"{HIDE_BUILD} opt/bin/yrun --yoke-local -n2 opt/bin/trainer {TINY} --epochs 1 --out run"
    )
    assert summary()["status"] == "done"


def test_the_man_pages(shell, prefix):
    for page, phrase in (
        ("yrun", "--yoke-dry-run"),
        ("yoke", "--min-efficiency"),
        ("trainer", "--balance"),
        ("spank_yoke", "cpus_per_gpu"),
    ):
        done = shell.run(f"groff -man -ww -Tascii -P-cbu {prefix}/share/man/man?/{page}.?")
        assert phrase in done.out and not done.err


def test_the_manual_and_the_examples_are_installed_with_their_links(prefix):
    manual = prefix / "share/doc/yoke"
    for source in (ROOT / "README.md", *ROOT.glob("docs/*"), *ROOT.glob("sbatch_examples/*.*")):
        assert (manual / source.relative_to(ROOT)).read_bytes() == source.read_bytes()
    for page in manual.rglob("*.md"):
        for link in re.findall(r"\]\(([^)#]+)", prose_of(page)):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


def test_completion(shell, prefix):
    script = prefix / "share/bash-completion/completions/yoke"

    def offers(line):
        words = f"COMP_WORDS=({line}); COMP_CWORD={line.count(' ')}"
        words += f"; _yoke {line.split()[0]} {line.split()[-1]}"
        return shell.run(f"source {script}; {words}; echo ${{COMPREPLY[@]}}").out

    assert offers("yoke d") == "doctor\n" and offers("yoke scale --min") == "--min-efficiency\n"
    assert offers("trainer --lr-") == "--lr-batch --lr-scaling\n"
    assert (
        offers("yrun --yoke-d") == "--yoke-dry-run\n" and offers("yrun -N2 traine") == "trainer\n"
    )


def test_the_module_file(shell, prefix):
    load = (
        f"source /etc/profile.d/modules.sh; module use {prefix}/share/modulefiles; module load yoke"
    )
    assert shell.run(f"{load}; command -v yrun").out == f"{prefix}/bin/yrun\n"


def test_the_debs_of_a_whole_build(shell):
    shell.run(f"cpack --config {BUILD}/CPackConfig.cmake -B debs")
    assert sorted(path.name.split("_")[0] for path in Path("debs").glob("*.deb")) == [
        "libyoke",
        "yoke",
        "yoke-trainer",
    ]
    listing = shell.run(
        "dpkg-deb -c debs/yoke_*.deb; dpkg-deb --ctrl-tarfile debs/yoke_*.deb | tar xO"
    ).out
    assert (
        "./usr/share/yoke/yoke.conf" in listing
        and "./etc" not in listing
        and "plugstack" not in listing
    )
    shell.run("for deb in debs/*.deb; do dpkg-deb -x $deb root; done")
    assert Path("root/usr/share/yoke/yoke.conf").read_text() == "optional /usr/lib/spank_yoke.so\n"
    # slurmd does not start in a user namespace.
    cluster = (
        f"YOKE_BUILD={Path.cwd()}/root/usr {HIDE_BUILD.replace('-rm', '-m')} {ROOT}/scripts/cluster"
    )
    shell.run(f"{cluster} -- srun --gres=gpu:2 trainer {TINY} --epochs 1 --out by-srun")
    shell.run(
        f"{cluster} --no-plugin -- yrun -N2 --gres=gpu:2 trainer {TINY} --epochs 1 --out by-yrun"
    )
    assert [summary(run)["world_size"] for run in ("by-srun", "by-yrun")] == [2, 4]


def build_example(shell, prefix, name, target="all"):
    shell.run(f"cp -r {ROOT}/examples/{name} source")
    flags = "-DCMAKE_CXX_FLAGS='-Wall -Wextra -Werror'"
    shell.run(
        f"{HIDE_BUILD} cmake -S source -B {name} -G Ninja -DCMAKE_PREFIX_PATH={prefix} {flags}"
    )
    shell.start(f"{HIDE_BUILD} cmake --build {name} --target {target}").wait(seconds=600)


def write_text():
    Path("text").write_text(10 * " ".join((ROOT / "LICENSE").read_text().split())[500:800])


def assert_learns(out):
    # A model that knew only how common each byte is would have 3.
    assert len(re.findall("^epoch", out, re.M)) == 2
    assert float(re.search(r"epoch 2: loss (\S+)", out)[1]) < 2


def test_the_transformer_example(shell, slurm, prefix):
    build_example(shell, prefix, "char_transformer")
    write_text()
    program = "char_transformer/char_transformer text 2"
    assert_learns(slurm("--no-plugin").run(f"{prefix}/bin/yrun -N2 --gres=gpu:1 {program}").out)
    assert (summary()["world_size"], summary()["global_batch"]) == (2, 64) and digest(summary())
    assert "finished already" in slurm().run(f"srun --gres=gpu:2 {program}").err


@pytest.mark.exhaustive
def test_the_transformer_example_before_it_met_yoke(shell, prefix):
    build_example(shell, prefix, "char_transformer", "one_gpu")
    write_text()
    assert_learns(shell.run("char_transformer/one_gpu text 2").out)


def test_the_nccl_example(shell, slurm, prefix):
    build_example(shell, prefix, "nccl_sum")
    stand_in = f"env LD_PRELOAD={BUILD}/tests/libnccl_stand_in.so STAND_IN_DIR={Path.cwd()}"
    stand_in += " YOKE_COMPUTE=auto"
    done = slurm("--no-plugin").run(
        f"{prefix}/bin/yrun -N2 --gres=gpu:2 {stand_in} {AS_HOSTS} nccl_sum/nccl_sum"
    )
    assert done.out == "1 + ... + 4 = 10\n"


def test_a_missing_component_is_explained(shell):
    shell.run(f"cmake --install {BUILD} --prefix opt --component runtime")
    done = shell.run(
        f"cmake -S {ROOT}/examples/char_transformer -B made -DCMAKE_PREFIX_PATH={Path.cwd()}/opt", 1
    )
    assert "yoke-trainer" in done.err


def test_the_rpm_spec_is_of_this_release():
    assert (
        re.search(r"^Version: +(.*\n)", (ROOT / "packaging/yoke.spec").read_text(), re.M)[1]
        == (ROOT / "VERSION").read_text()
    )
