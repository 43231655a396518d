"""What holds of the sources themselves."""

import difflib
import re
from pathlib import Path

import pytest
from harness import ROOT, prose_of


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("base/a.cpp", '"topology/plan.hpp"'),
        ("rendezvous/a.cpp", '"slurm/step.hpp"'),
        ("runtime/comm/a.cpp", '"runtime/health/monitor.hpp"'),
        ("runtime/training/a.cpp", "<ATen/ATen.h>"),
        ("runtime/torch/step/a.cpp", '"runtime/torch/data_parallel/replica.hpp"'),
        ("trainer/graph/a.cpp", '"trainer/models/model.hpp"'),
        ("trainer/kernels/cpu/a.cpp", '"trainer/graph/plan.hpp"'),
        ("trainer/exported/a.cpp", '"trainer/tasks/job.hpp"'),
        ("trainer/report/a.cpp", '"yoke/torch/tensors.hpp"'),
        ("topology/a.cpp", '"slurm/step.hpp"'),
        ("spank_plugin/a.cpp", "<hwloc.h>"),
        ("launcher/stage/a.hpp", '"yoke/world.hpp"'),
        ("runtime/comm/a.cpp", "<ATen/ATen.h>"),
        ("runtime/health/a.cpp", '"yoke/torch/device.hpp"'),
        ("runtime/include/yoke/a.hpp", '"runtime/comm/progress.hpp"'),
        ("runtime/torch/a.cpp", '"topology/plan.hpp"'),
        ("trainer/a.cpp", '"runtime/torch/step/reducer.hpp"'),
        ("trainer/a.cpp", '"../slurm/step.hpp"'),
        ("python/binding/a.cpp", '"trainer/tasks/job.hpp"'),
        ("tools/scale/a.cpp", '"runtime/comm/reduce.hpp"'),
    ],
)
def test_the_build_refuses_a_dependency_in_the_wrong_direction(shell, file, header):
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text(f"#include <vector>\n#include {header}\n")
    done = shell.run(f"cmake -Droot={Path.cwd()} -P {ROOT}/cmake/layers.cmake", 1)
    assert (
        f"{file} includes {header[1:-1]}" in " ".join(done.err.split()) and "vector" not in done.err
    )


def changed_lines():
    one, many = (
        (ROOT / f"examples/char_transformer/{name}.cpp").read_text().splitlines()
        for name in ("one_gpu", "many_gpus")
    )
    return [line for line in difflib.ndiff(one, many) if line[0] in "+-" and line[1:].strip()]


def test_the_example_changes_at_most_ten_lines_and_the_manual_shows_them():
    assert len([line for line in changed_lines() if line[0] == "+"]) <= 10
    shown = [
        line
        for line in (ROOT / "docs/library.md").read_text().splitlines()
        if re.match(r"[+-]( +[^ ]|#)", line)
    ]
    assert {line[0] + line[2:] for line in changed_lines()} <= set(shown)


def test_the_manuals_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ], anchor


def test_the_readme_lists_every_page():
    assert [
        page.name
        for page in ROOT.glob("docs/*.md")
        if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()
    ] == []
