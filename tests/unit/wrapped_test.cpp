#include "slurm/wrapped.hpp"

#include "base/text.hpp"
#include "tests/unit/catch.hpp"

namespace yoke::slurm {
namespace {

/// The text after a colon is one word.
Wrapped wrapped_in(const std::string& line) {
  const auto colon = line.find(':');
  auto program = words(line.substr(0, colon));
  if (colon != std::string::npos) program.push_back(line.substr(colon + 1));
  return look_through(program);
}

}  // namespace

TEST_CASE("a launcher is found behind wrappers and Python's options") {
  for (const char* line :
       {"/opt/bin/torchrun a.py", "python3.12 -u -X dev -W ignore -m torch.distributed.run a.py",
        "python -um torch.distributed.launch a.py", "python -mtorch.distributed.run a.py",
        "python .venv/bin/torchrun a.py", "uv run --with deepspeed torchrun a.py",
        "conda run -n deepspeed python -m accelerate.commands.launch a.py",
        "env A=1 accelerate launch a.py", "apptainer exec --nv a.sif torchrun a.py",
        "bash -lc:source env.sh && A=1 torchrun \\\n a.py", "bash -e -c:cd x\n\"torchrun\" a.py",
        "singularity exec a.sif bash -c:if true; then uv run accelerate launch a.py; fi"}) {
    INFO(line);
    const auto launcher = wrapped_in(line).launcher;
    CHECK(launcher.per_node);
    CHECK(launcher.arguments == Words{"a.py"});
  }
}

TEST_CASE("a launcher's name alone is no launcher") {
  for (const char* line :
       {"python a.py --launcher torchrun", "python -m train -m torch.distributed.run",
        "which torchrun", "./train --backend deepspeed", "uv run a.py torchrun",
        "uv pip install deepspeed", "accelerate config", "python -c torchrun", "python -X",
        "bash -c:echo torchrun # mpirun", "bash -c:command -v torchrun",
        "bash run.sh -c torchrun.yaml", "pythonic torchrun"}) {
    INFO(line);
    CHECK(wrapped_in(line).launcher.name.empty());
  }
}

TEST_CASE("a wrapper that cleans the environment is found") {
  CHECK(wrapped_in("nice env -i python a.py").cleaner == "env -i");
  CHECK(wrapped_in("sh -c:podman run image").cleaner == "podman run");
  CHECK(wrapped_in("singularity -q exec -B /data -e a.sif python a.py").clean_apptainer);
  for (const char* line :
       {"env -i RANK=1 a", "env A=1 python -i", "podman run --env-host image",
        "apptainer exec a.sif python a.py -e", "apptainer exec a.sif bash -ec:a"}) {
    INFO(line);
    CHECK(wrapped_in(line).cleaner.empty());
    CHECK(!wrapped_in(line).clean_apptainer);
  }
}

}  // namespace yoke::slurm
