// These tests check GPU numbering, on a fake driver tree and the variables that Slurm gives tasks.

#include <fmt/format.h>

#include <set>

#include "base/text.hpp"
#include "slurm/rank_variables.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/scratch.hpp"

namespace yoke::slurm {

namespace {

/// Fakes four GPUs at buses 1a to 1d, with minor numbers in the reverse order. Only the GPUs listed
/// in `open` have a device file.
Inventory fake_driver(const std::vector<int>& open = {0, 1, 2, 3},
                      const std::string& listing = "") {
  const Scratch root;
  for (int i = 0; i < 4; ++i) {
    root.write(
        fmt::format("proc/driver/nvidia/gpus/0000:{:x}:00.0/information", 0x1a + i),
        fmt::format(
            "Model: \t\t NVIDIA A100\nGPU UUID: \t GPU-a{0}{0}{0}-ffff\nDevice Minor: \t {1}\n", i,
            3 - i));
  }
  for (const int i : open) root.write(fmt::format("dev/nvidia{}", 3 - i), "");
  auto gpus = topology::read_driver_tree(root.path());
  topology::add_slices(gpus, listing);
  return inventory({}, false, gpus);
}

Environment task_environment(const std::string& visible, const std::string& indexes, int on_node) {
  return {{"SLURM_JOB_ID", "7"},
          {"SLURM_STEP_ID", "0"},
          {"CUDA_VISIBLE_DEVICES", visible},
          {"SLURM_STEP_GPUS", indexes},
          {"SLURM_GPUS_ON_NODE", std::to_string(on_node)}};
}

std::string buses(const std::vector<Gpu>& gpus) {
  Words found;
  for (const auto& gpu : gpus) found.push_back(gpu.pci.substr(5, 2));
  return join(found, " ");
}

std::string visible_buses(const std::string& visible) {
  return buses(read_grant({{"CUDA_VISIBLE_DEVICES", visible}}, fake_driver()).gpus);
}

/// Returns the variables of each rank on one node, given the grant of each task.
std::vector<Environment> place_ranks(const std::vector<Grant>& grants,
                                     const StageSettings& settings = {}) {
  std::vector<TaskReport> reports;
  for (const auto& grant : grants) {
    reports.push_back({static_cast<int>(reports.size()), 0, "n1", grant});
  }
  const auto layout = lay_out(reports, settings);
  std::vector<Environment> ranks;
  for (int local = 0; local < layout.size; ++local) {
    ranks.push_back(rank_variables(
        {layout, 0, local, grants[layout.fan_out ? 0 : local].gpus, {}, {}}, settings, {}));
  }
  return ranks;
}

std::string column(const std::vector<Environment>& ranks, const std::string& name) {
  Words values;
  for (const auto& rank : ranks) values.push_back(value_of(rank, name));
  return join(values, " ");
}

}  // namespace

TEST_CASE("an index is the place in PCI order among the GPUs that can be opened") {
  CHECK(buses(read_grant(task_environment("1,3", "1,3", 2), fake_driver()).gpus) == "1b 1d");
  // A device cgroup renumbers the GPUs.
  CHECK(buses(read_grant(task_environment("0,1", "1,3", 2), fake_driver({1, 3})).gpus) == "1b 1d");
  CHECK(buses(read_grant({}, fake_driver({0, 2})).gpus) == "1a 1c");
  CHECK(read_grant({{"SLURM_JOB_ID", "7"}}, fake_driver()).gpus.empty());
}

TEST_CASE("with no driver, Slurm's node-wide indexes find the GPUs in the topology") {
  topology::Node node;
  node.gpus = {{"0000:1a:00.0"}, {"0000:1b:00.0"}, {"0000:1c:00.0"}};
  CHECK(buses(read_grant(task_environment("0", "2", 1), inventory(node, true, {})).gpus) == "1c");
}

TEST_CASE("a user's list is taken in its order") {
  CHECK(visible_buses("3,0") == "1d 1a");
  CHECK(visible_buses("GPU-a222-ffff,GPU-a0") == "1c 1a");
  CHECK(visible_buses("1,-1,2") == "1b");
  CHECK(visible_buses("").empty());
  CHECK(visible_buses("NoDevFiles").empty());
  CHECK_THROWS_WITH(visible_buses("GPU-a"), contains("several"));
  CHECK_THROWS_WITH(visible_buses("GPU-b"), contains("does not have"));
  CHECK_THROWS_WITH(visible_buses("4"), contains("only 4 GPUs"));
  CHECK_THROWS_WITH(visible_buses("0,GPU-a0"), contains("twice"));
  CHECK_THROWS_WITH(visible_buses("first"), contains("'first'"));
}

TEST_CASE("a user's list is never widened") {
  const auto grant = read_grant(task_environment("2", "0,1,2,3", 4), fake_driver());
  CHECK(!grant.narrowed);
  CHECK(column(place_ranks({grant}), "CUDA_VISIBLE_DEVICES") == "2");
}

TEST_CASE("each MIG slice is a rank that sees only itself") {
  const auto driver = fake_driver({0, 1},
                                  "GPU 0: NVIDIA A100 (UUID: GPU-a000-ffff)\n"
                                  "  MIG 3g.20gb     Device  0: (UUID: MIG-11)\n"
                                  "  MIG 3g.20gb     Device  1: (UUID: MIG-22)\n"
                                  "GPU 1: NVIDIA A100 (UUID: GPU-a111-ffff)\n");
  const auto ranks = place_ranks(
      {read_grant(task_environment("MIG-11,MIG-22,MIG-GPU-a111-ffff/1/0", "0,1,2", 3), driver)});
  CHECK(column(ranks, "CUDA_VISIBLE_DEVICES") == "MIG-11 MIG-22 MIG-GPU-a111-ffff/1/0");
  CHECK(column(ranks, "YOKE_DEVICE") == "0 0 0");
  CHECK(column(ranks, "YOKE_GPU") == "0000:1a:00.0 0000:1a:00.0 0000:1b:00.0");
  CHECK(buses(read_grant({}, driver).gpus) == "1a 1a 1b");
}

TEST_CASE("tasks that hold shards share their GPU") {
  auto environment = task_environment("1", "1", 1);
  environment["SLURM_SHARDS_ON_NODE"] = "2";
  const auto grant = read_grant(environment, fake_driver());
  CHECK(column(place_ranks({grant, grant}), "YOKE_GPU_UUID") == "GPU-a111-ffff GPU-a111-ffff");
}

TEST_CASE("Slurm's implied narrowing is undone, within the grant") {
  const auto driver = fake_driver();
  const auto ranks = place_ranks({read_grant(task_environment("3", "3", 2), driver),
                                  read_grant(task_environment("1", "1", 2), driver)});
  CHECK(column(ranks, "CUDA_VISIBLE_DEVICES") == "1,3 1,3");
  CHECK(column(ranks, "YOKE_DEVICE") == "0 1");
  CHECK(column(ranks, "NCCL_P2P_DISABLE") == " ");
}

TEST_CASE(
    "tasks that device cgroups have isolated keep their own GPU, and get a transport that works") {
  const auto first = read_grant(task_environment("0", "1", 2), fake_driver({1}));
  const auto second = read_grant(task_environment("0", "3", 2), fake_driver({3}));
  const auto ranks = place_ranks({first, second});
  CHECK(column(ranks, "YOKE_GPU") == "0000:1b:00.0 0000:1d:00.0");
  CHECK(column(ranks, "CUDA_VISIBLE_DEVICES") == "0 0");
  CHECK(column(ranks, "NCCL_P2P_DISABLE") == "1 1");
  CHECK_THROWS_WITH(place_ranks({first, second}, {.ranks_per_gpu = 2}), contains("device cgroup"));
}

TEST_CASE("when --gpu-bind=none has unset the variables, the device cgroup tells the grant") {
  const auto driver = fake_driver({1, 3});
  const auto grant = read_grant({{"SLURM_JOB_ID", "7"},
                                 {"SLURM_STEP_ID", "0"},
                                 {"SLURM_JOB_GPUS", "0"},
                                 {"SLURM_GPUS_ON_NODE", "2"}},
                                driver);
  CHECK(grant.gpus.empty());
  CHECK(grant.narrowed);
  CHECK(buses(step_gpus(2, {}, driver)) == "1b 1d");
  CHECK(step_gpus(2, {}, fake_driver()).empty());
}

TEST_CASE("under a user's --gpu-bind each GPU is used once, however the sets overlap") {
  const auto driver = fake_driver();
  const auto sees = [&](const std::string& list) {
    return read_grant(task_environment(list, list, 4), driver);
  };
  const StageSettings bound{.keep_gpus = true};
  const auto ranks = place_ranks({sees("0,1"), sees("2,3"), sees("0,1"), sees("2,3")}, bound);
  CHECK(column(ranks, "YOKE_GPU_UUID") ==
        "GPU-a000-ffff GPU-a222-ffff GPU-a111-ffff GPU-a333-ffff");
  CHECK(column(ranks, "YOKE_DEVICE") == "0 0 1 1");
  CHECK(column(place_ranks({sees("0,1"), sees("1,2"), sees("2,3"), sees("0")}, bound),
               "YOKE_DEVICE") == "1 1 1 0");
  CHECK_THROWS_WITH(place_ranks({sees("0"), sees("0"), sees("1,2,3"), sees("1,2,3")}, bound),
                    contains("task 1 on n1"));
}

TEST_CASE("the port differs between jobs, job steps and restarts") {
  std::set<int> ports;
  for (int job = 500; job < 510; ++job) {
    for (int step = 0; step < 10; ++step) {
      for (int restart = 0; restart < 3; ++restart) {
        ports.insert(master_port(
            {{"SLURM_JOB_ID", std::to_string(job)}, {"SLURM_STEP_ID", std::to_string(step)}},
            restart));
      }
    }
  }
  CHECK(ports.size() == 300);
  CHECK(master_port({{"MASTER_PORT", "1234"}}, 0) == 1234);
  CHECK_THROWS_WITH(master_port({{"MASTER_PORT", "http"}}, 0), contains("'http'"));
}

}  // namespace yoke::slurm
