// These tests run the checks that read the driver's and the PCI bus's files on fake trees.

#include <algorithm>
#include <cstring>

#include "tests/unit/catch.hpp"
#include "tests/unit/scratch.hpp"
#include "tools/doctor/diagnosis.hpp"

namespace yoke::tools {

using enum Status;

namespace {

/// Returns a PCI configuration space in which an unrelated capability precedes the ACS one.
std::string bridge_config(std::uint16_t control) {
  std::string config(4096, '\0');
  const std::uint32_t first = 0x0001 | 0x148 << 20;
  config[0x148] = 0x0d;
  std::memcpy(&config[0x100], &first, sizeof first);
  std::memcpy(&config[0x14e], &control, sizeof control);
  return config;
}

/// Builds a fake sysfs with two GPUs below one switch.
struct Bus {
  Bus() {
    std::filesystem::create_directories(scratch.path() / "sys/bus/pci/devices");
    scratch.write("sys/devices/root-port/config", bridge_config(0x1d));
    for (const std::string pci : {"0000:03:00.0", "0000:04:00.0"}) {
      set(pci, "../config", bridge_config(0));
      set(pci, "current_link_width", "16\n");
      set(pci, "max_link_width", "16\n");
      std::filesystem::create_directory_symlink(scratch.path() / folder(pci),
                                                scratch.path() / "sys/bus/pci/devices" / pci);
      state.node.gpus.push_back({pci});
    }
  }

  static std::string folder(const std::string& pci) {
    return "sys/devices/root-port/port" + pci.substr(6, 1) + '/' + pci;
  }
  void set(const std::string& pci, const std::string& file, const std::string& text) const {
    scratch.write((std::filesystem::path(folder(pci)) / file).lexically_normal(), text);
  }

  Scratch scratch;
  NodeState state{{}, scratch.path()};
};

}  // namespace

TEST_CASE("doctor: ACS on a switch, and not on a root port, is a warning") {
  const Bus bus;
  CHECK(check_acs(bus.state).status == ok);
  bus.set("0000:04:00.0", "../config", bridge_config(0x1d));
  CHECK(check_acs(bus.state).status == warning);
  CHECK_THAT(check_acs(bus.state).cure, contains("setpci -s port4 "));
  // Users other than root can read only the first 64 bytes.
  bus.set("0000:03:00.0", "../config", bridge_config(0).substr(0, 64));
  CHECK(check_acs(bus.state).status == not_checked);
}

TEST_CASE("doctor: a narrow link") {
  const Bus bus;
  CHECK(check_link_width(bus.state).status == ok);
  bus.set("0000:04:00.0", "current_link_width", "4\n");
  CHECK(check_link_width(bus.state).detail == "0000:04:00.0 runs on 4 of its 16 lanes");
  bus.set("0000:04:00.0", "current_link_width", "0\n");
  CHECK(check_link_width(bus.state).status == not_checked);
}

TEST_CASE("doctor: the driver must be of CUDA's major release or later") {
  CHECK(judge_versions("580.1", {13000, 13000, 22809}).detail ==
        "driver 580.1 for CUDA 13.0, CUDA 13.0, NCCL 2.28.9");
  CHECK(judge_versions("535.1", {12020, 12060, 22809}).status == ok);
  CHECK(judge_versions("550.1", {12040, 13000, 22809}).status == failed);
  CHECK(judge_versions("580.1", {0, 13000, 22809}).status == failed);
}

TEST_CASE("doctor: a task that cannot open its peers' GPUs") {
  NodeState state{{{"SLURM_GPUS_ON_NODE", "2"}, {"SLURM_STEP_ID", "0"}}};
  state.gpus = {{"a", "", true}, {"b", "", true}, {"c", "", false}};
  CHECK(check_isolation(state).status == ok);
  state.gpus[1].accessible = false;
  CHECK(check_isolation(state).status == warning);
}

TEST_CASE("doctor: the interface is the one that NCCL takes") {
  const auto chosen = [](const std::string& wanted) {
    NodeState state{{{"NCCL_SOCKET_IFNAME", wanted}}};
    state.interfaces = {{"lo", true}, {"docker0"}, {"eth10"}, {"eth1"}, {"ib0"}};
    return check_interface(state);
  };
  CHECK(chosen("").detail == "NCCL takes ib0");
  CHECK_THAT(chosen("eth1").detail, contains("takes eth10,"));
  CHECK_THAT(chosen("=eth1").detail, contains("takes eth1,"));
  CHECK(chosen("^docker0").status == warning);
  CHECK(chosen("^lo,docker").status == ok);
  CHECK(chosen("ens").status == failed);
}

TEST_CASE("doctor: a node whose device is slow is named") {
  const auto diagnosis = diagnose_step(
      R"({"ranks": 4, "backend": "nccl", "bytes": 1e9, "seconds": 0.1, "latency_seconds": 1e-5,
    "members": [{"host": "a", "copy_speed": 20e9, "link_speed": 0, "findings": ""},
                {"host": "b", "copy_speed": 20e9, "link_speed": 0, "findings": ""},
                {"host": "b", "copy_speed": 5e9, "link_speed": 0, "findings": ""}]})");
  CHECK(diagnosis.all_reduce->bus_gigabytes == 15);
  CHECK(diagnosis.worst() == failed);
  CHECK(diagnosis.entries.back().finding.detail == "b copies to its device at 5 GB/s, against 20");
}

TEST_CASE("doctor: NCCL's sockets are a fault only beside an RDMA device") {
  const auto judged = [](const std::string& member) {
    const auto diagnosis = diagnose_step(
        R"({"ranks": 1, "backend": "nccl", "bytes": 1, "seconds": 1, "latency_seconds": 1,
        "members": [{"host": "a", "copy_speed": 1, "link_speed": 0, "findings": "", )" +
        member + "}]}");
    return std::ranges::find(diagnosis.entries, "NCCL network", &Entry::check)->finding;
  };
  CHECK(judged(R"("nccl_network": "IB", "has_rdma": true)").detail == "NCCL took IB");
  CHECK(judged(R"("nccl_network": "Socket", "has_rdma": false)").status == ok);
  CHECK(judged(R"("nccl_network": "Socket", "has_rdma": true)").status == warning);
  CHECK(judged(R"("nccl_network": "", "has_rdma": true)").status == not_checked);
}

TEST_CASE("doctor: a PyTorch that is more private than yoke is named") {
  using std::filesystem::perms;
  const Scratch scratch;
  scratch.write("home/torch/lib/libtorch_cpu.so", "");
  const auto own = scratch.path() / "home/torch/lib/libtorch_cpu.so";
  std::filesystem::permissions(scratch.path(), perms::all);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(scratch.path())) {
    std::filesystem::permissions(entry, perms::all);
  }
  CHECK(judge_pytorch("/bin/sh", "/bin/sh").status == ok);
  std::filesystem::permissions(scratch.path() / "home", perms::owner_all);
  CHECK(judge_pytorch("/bin/sh", own).status == warning);
  CHECK_THAT(judge_pytorch("/bin/sh", own).detail, contains("is closed to other users"));
  CHECK(judge_pytorch(own, own).status == ok);
}

}  // namespace yoke::tools
