"""cmake --install, and the packages that can be made on this machine."""

import re
from pathlib import Path

import pytest
from harness import BUILD, ROOT, TINY, summary

HIDE_BUILD = f"unshare -rm sh -c 'mount -t tmpfs none {BUILD} && exec \"$@\"' sh"


@pytest.fixture
def prefix(shell):
    shell.run(f"cmake --install {BUILD} --prefix opt")
    return Path("opt").resolve()


def test_each_component_works_without_the_build_and_the_later_ones(shell):
    def install(component):
        shell.run(f"cmake --install {BUILD} --prefix opt --component {component}")

    install("tools")
    assert Path("opt/share/yoke/yoke.conf").read_text() == f"optional {Path.cwd()}/opt/lib/spank_yoke.so\n"
    assert shell.run(f"{HIDE_BUILD} opt/bin/yrun --yoke-local -n2 printenv WORLD_SIZE").out == "2\n2\n"
    assert not re.search("ucp|torch|cuda|libyoke", shell.run("ldd opt/bin/* opt/libexec/yoke/*").out)
    install("runtime")
    assert "right on 2 ranks" in shell.run(f"{HIDE_BUILD} opt/bin/yoke doctor").out
    install("trainer")
    shell.run(f"{HIDE_BUILD} opt/bin/yrun --yoke-local -n2 opt/bin/trainer {TINY} --epochs 1 --out run")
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


def test_completion(shell, prefix):
    def offers(line):
        words = f"COMP_WORDS=({line}); COMP_CWORD={line.count(' ')}; _yoke {line.split()[0]} {line.split()[-1]}"
        return shell.run(f"source {prefix}/share/bash-completion/completions/yoke; {words}; echo ${{COMPREPLY[@]}}").out

    assert offers("yoke d") == "doctor\n" and offers("yoke scale --min") == "--min-efficiency\n"
    assert offers("trainer --lr-") == "--lr-batch --lr-scaling\n"
    assert offers("yrun --yoke-d") == "--yoke-dry-run\n" and offers("yrun -N2 traine") == "trainer\n"


def test_the_module_file(shell, prefix):
    load = f"source /etc/profile.d/modules.sh; module use {prefix}/share/modulefiles; module load yoke"
    assert shell.run(f"{load}; command -v yrun").out == f"{prefix}/bin/yrun\n"


def test_the_debs_of_a_whole_build(shell):
    shell.run(f"cpack --config {BUILD}/CPackConfig.cmake -B debs")
    assert sorted(path.name.split("_")[0] for path in Path("debs").glob("*.deb")) == ["libyoke", "yoke", "yoke-trainer"]
    listing = shell.run("dpkg-deb -c debs/yoke_*.deb; dpkg-deb --ctrl-tarfile debs/yoke_*.deb | tar xO").out
    assert "./usr/share/yoke/yoke.conf" in listing and "./etc" not in listing and "plugstack" not in listing
    shell.run("for deb in debs/*.deb; do dpkg-deb -x $deb root; done")
    assert Path("root/usr/share/yoke/yoke.conf").read_text() == "optional /usr/lib/spank_yoke.so\n"
    shell.run(f"{HIDE_BUILD} root/usr/bin/trainer {TINY} --epochs 1 --out run")


def test_the_rpm_spec_is_of_this_release():
    assert (
        re.search(r"^Version: +(.*\n)", (ROOT / "packaging/yoke.spec").read_text(), re.M)[1]
        == (ROOT / "VERSION").read_text()
    )
