#include "slurm/request.hpp"

#include "base/text.hpp"
#include "slurm/stale.hpp"
#include "slurm/step.hpp"
#include "tests/unit/catch.hpp"

namespace yoke::slurm {

namespace {

SrunCommand parse_line(const std::string& line) {
  return parse_srun(words(line),
                    [](const std::string& word) { return word == "--container-image"; });
}

/// Node a has 64 cores, 128 CPUs, 512 GB and 4 GPUs. Node b has other GPUs, and c has none.
Site large_site() {
  return {{"pmi2", "pmix"},
          true,
          {{"a", 128, {{"a100", 4}}, 2, 512000},
           {"b", 24, {{"t4", 8}}, 1, 96000},
           {"c", 8, {}, 1, 1000}}};
}

/// Returns the options that request() adds, except those that it always adds.
std::string added(const std::string& line, const Site& site = large_site(),
                  const Environment& environment = {}, RequestPolicy policy = {}) {
  Words options;
  for (const auto& [name, value] :
       request(parse_line(line), environment, site, policy, {}).options) {
    if (name != "mpi" && name != "kill-on-bad-exit" && name != "cpu-bind") {
      options.push_back(join({name, value}, "="));
    }
  }
  return join(options, " ");
}

}  // namespace

TEST_CASE("srun's options are read in every spelling, and the program's are left alone") {
  for (const char* nodes : {"-N2", "-N 2", "--nodes=2", "--nodes 2", "-lN2", "-ulN 2", "-N1 -N2"}) {
    const auto command = parse_line(std::string(nodes) + " prog -N3 --nodes=4");
    CHECK(command.find("nodes") == "2");
    CHECK(join(command.program, " ") == "prog -N3 --nodes=4");
  }
  CHECK(parse_line("--ntasks-per-n 3 prog").find("ntasks-per-node") == "3");
  CHECK(parse_line("--tasks-per-node=3 prog").find("ntasks-per-node") == "3");
  CHECK(parse_line("-K --exclusive prog").program == Words{"prog"});
  CHECK(parse_line("-K0 prog").find("kill-on-bad-exit") == "0");
  CHECK(parse_line("-J -x -- -prog").program == Words{"-prog"});
  CHECK(parse_line("--container-image ubuntu --container-writable prog").program == Words{"prog"});
  CHECK(parse_line("-n1 a : -n1 b").heterogeneous);
  CHECK_THROWS_WITH(parse_line("-N"), contains("--nodes needs a value"));
}

TEST_CASE("a new job asks for a task and a fair share of the cores for each GPU") {
  CHECK(added("--gres=gpu:a100:4 x") == "cpus-per-gpu=32 ntasks-per-node=4");
  CHECK(added("--gres=scratch:5,gpu:2 x") == "cpus-per-task=3 ntasks-per-node=2");
  CHECK(added("--gpus-per-node=a100:2 --hint=nomultithread x") ==
        "cpus-per-gpu=16 ntasks-per-node=2");
  CHECK(added("--gres=gpu:a100:4 --mem-per-cpu=10G x") == "cpus-per-gpu=12 ntasks-per-node=4");
  CHECK(added("-G a100:3 x") == "cpus-per-task=32 gpu-bind=none gpus-per-task=a100:1 ntasks=3");
  // The request is for more GPUs than exist, and is left for Slurm to refuse.
  CHECK(added("-G a100:6 x").empty());
  CHECK(added("--gres=gpu:a100:2 --exclusive x") == "cpus-per-task=64 ntasks-per-node=2");
  for (const std::string scope : {"user", "mcs", "topo"}) {
    CHECK(added("--gres=gpu:a100:2 --exclusive=" + scope + " x") == added("--gres=gpu:a100:2 x"));
  }
  CHECK(added("--gres=gpu:a100:4 x", large_site(), {}, {.cpus_per_gpu = 8}) ==
        "cpus-per-gpu=8 ntasks-per-node=4");
  CHECK(added("--gres=gpu:a100:4 x", large_site(), {}, {.cpus_per_gpu = 99}) ==
        "cpus-per-gpu=32 ntasks-per-node=4");
  CHECK(added("x").empty());
}

TEST_CASE("what the user or the site chose is kept") {
  CHECK(added("-n1 --gres=gpu:a100:4 x") == "cpus-per-gpu=32");
  CHECK(added("--gres=gpu:a100:4 -c4 x") == "ntasks-per-node=4");
  CHECK(added("--gres=gpu:a100:4 -c64 x").empty());  // Four such tasks would never start.
  CHECK(added("x", large_site(), {{"SLURM_GRES", "gpu:a100:4"}, {"SLURM_NTASKS", "2"}}) ==
        "cpus-per-gpu=32");
  auto site = large_site();
  site.has_default_cpus_per_gpu = true;
  CHECK(added("--gres=gpu:4 x", site) == "ntasks-per-node=4");

  const auto own = request(parse_line("--gpus-per-task=1 -n2 -c1 --gpu-bind=closest "
                                      "--cpu-bind=cores --mem-bind=local --mpi=none -K0 x"),
                           {}, site, {}, {});
  CHECK(own.options.empty());
  CHECK(join(to_words(own.settings), " ") ==
        "--counted-tasks --keep-cpus --keep-gpus --keep-memory --keep-pmi --managed");
}

TEST_CASE("a job step takes its GPUs from its job, and fans out where the job is short of cores") {
  const Environment job{{"SLURM_JOB_ID", "7"}};
  Site site;
  site.nodes = parse_job_nodes(
      "   JOB_GRES=gpu:8\n     Nodes=n[1-2] CPU_IDs=0-3,8 Mem=0 "
      "GRES=nic:1(IDX:7),gpu:a100:4(IDX:0-2,5)\n");
  CHECK(site.nodes.at(1).gpu_indexes == topology::Indexes{0, 1, 2, 5});
  CHECK(added("x", site, job) == "ntasks-per-node=4");
  site.nodes[1].cpus = 1;
  CHECK(added("x", site, job).empty());
  CHECK(added("x", site, job, {.can_fan_out = false}) == "ntasks-per-node=4 overcommit=");
  site.nodes[1].gpus = {{"", 1}};
  CHECK(added("x", site, job) == "gpu-bind=none gpus-per-task=1 ntasks=5");
}

TEST_CASE("another job step's variables are dropped, and the site's are kept") {
  const Environment inherited{{"SLURM_STEP_ID", "3"},  {"SLURM_CPU_BIND", "mask_cpu:1"},
                              {"SLURM_NTASKS", "1"},   {"PMIX_RANK", "0"},
                              {"SLURM_CONF", "/c"},    {"SLURM_JOB_ID", "7"},
                              {"PMIX_MCA_gds", "hash"}};
  CHECK(stale_variables(inherited) ==
        Words{"PMIX_RANK", "SLURM_CPU_BIND", "SLURM_NTASKS", "SLURM_STEP_ID"});
  CHECK(stale_variables({{"SLURM_NTASKS", "4"}, {"MASTER_PORT", "1"}}).empty());
}

TEST_CASE("Slurm's lists") {
  CHECK(join(expand_hosts("n[009-011,7],m5,r[1-2]c[0-1]"), " ") ==
        "n009 n010 n011 n7 m5 r1c0 r1c1 r2c0 r2c1");
  CHECK(expand_counts("2(x3),1") == std::vector{2, 2, 2, 1});
  CHECK(total(gpus_in_gres("gpu,gpu:1g.5gb:2,gres/gpu:a=3,gpumem:9,shard:4")) == 6);
  for (const char* bad : {"n[1-1000000000]", "n[3-1]", "n[1", "n]", "a[0-999]b[0-999]"}) {
    CHECK_THROWS_WITH(expand_hosts(bad), contains(bad));
  }
  CHECK_THROWS_WITH(expand_counts("1(x1000000000)"), contains("at most"));
}

TEST_CASE("every task finds the same CPUs, whatever its own mask") {
  const Environment masks{{"SLURM_CPU_BIND_TYPE", "mask_cpu:"},
                          {"SLURM_CPU_BIND_LIST", "0x03,0x30"}};
  CHECK(step_cpus(masks, {0, 1}) == topology::Indexes{0, 1, 4, 5});
  CHECK(step_cpus(masks, {4, 5}) == topology::Indexes{0, 1, 4, 5});
  CHECK(step_cpus({{"SLURM_CPU_BIND_TYPE", "none"}}, {2}) == topology::Indexes{2});
}

TEST_CASE("the step id that Slurm 26.05 gives a batch script makes no variable stale") {
  Environment batch{{"SLURM_JOB_ID", "7"}, {"SLURM_STEP_ID", "-5"}, {"SLURM_NTASKS", "2"}};
  CHECK(stale_variables(batch).empty());
  batch["SLURM_STEP_NODELIST"] = "n1";  // The job was submitted from a job step.
  CHECK(without(batch, stale_variables(batch)) == Environment{{"SLURM_JOB_ID", "7"}});
}

}  // namespace yoke::slurm
