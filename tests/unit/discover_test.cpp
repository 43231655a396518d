#include <algorithm>

#include "base/text.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/scratch.hpp"
#include "topology/bind.hpp"
#include "topology/plan.hpp"

namespace yoke::topology {

namespace {

/// Each row holds a GPU's address, vendor, NUMA nodes, local CPUs and nearest NICs.
void check_against(const Node& node, const std::vector<std::string>& rows) {
  REQUIRE(node.gpus.size() == rows.size());
  std::vector<std::string> gpus;
  for (const auto& gpu : node.gpus) gpus.push_back(gpu.pci);
  std::vector<Placement> ranks;
  if (node.cores.empty()) {
    CHECK_THROWS_WITH(plan(node, gpus, node.allowed_cpus), contains("no cores"));
  } else {
    ranks = plan(node, gpus, node.allowed_cpus).ranks;
  }
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const auto row = split(rows[i], '\t');
    CHECK(gpus[i] == row[0]);
    auto nics = split(row.size() > 4 && row[4] != "-" ? row[4] : "", ',');
    std::sort(nics.begin(), nics.end());
    CHECK(nearest_nics(node, node.gpus[i]) == nics);
    if (ranks.empty()) continue;
    CHECK(ranks[i].numa == parse_indexes(row[2]));
    CHECK(common(ranks[i].cpus, parse_indexes(row[3])) == ranks[i].cpus);
  }
}

}  // namespace

TEST_CASE("GPUs and fabric NICs are told from decoys, and GPU memory from the host's") {
  check_against(
      discover(YOKE_FIXTURES "/decoys.xml"),
      {"0000:10:00.0\tNVIDIA\t1\t1,3\t0000:11:00.0", "0000:90:00.0\tNVIDIA\t0\t0,2\t0000:11:00.0"});

  // YOKE_TEST_TOPOLOGIES may name a folder of real nodes, with a NAME.gpus.tsv for each NAME.xml.
  const char* folder = std::getenv("YOKE_TEST_TOPOLOGIES");
  if (folder == nullptr) return;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    auto path = entry.path();
    if (path.extension() != ".xml") continue;
    INFO(path);
    const std::string xml = path;
    const auto rows =
        split(trim(read_file(path.replace_extension(".gpus.tsv")).value_or("")), '\n');
    if (rows.empty()) {
      CHECK_THROWS_AS(discover(xml), std::invalid_argument);
    } else {
      check_against(discover(xml), {rows.begin() + 1, rows.end()});
    }
  }
}

TEST_CASE("this machine is discovered") {
  const auto node = discover("");
  CHECK(plan(node, {""}, current_cpus()).ranks[0].cpus == current_cpus());
}

TEST_CASE("a topology file that cannot be used is named, with the cause") {
  const Scratch scratch;
  const auto whole = read_file(YOKE_FIXTURES "/decoys.xml").value_or("");
  scratch.write("cut.xml", whole.substr(0, whole.size() / 2));
  scratch.write("empty.xml", "");
  scratch.write("v3.xml", "<?xml version=\"1.0\"?>\n<topology version=\"3.0\"></topology>");
  CHECK_THROWS_WITH(discover(scratch.path() / "cut.xml"), contains("cut.xml is damaged"));
  CHECK_THROWS_WITH(discover(scratch.path() / "empty.xml"), contains("empty.xml is damaged"));
  CHECK_THROWS_WITH(discover(scratch.path() / "v3.xml"), contains("hwloc 3's format"));
  CHECK_THROWS_WITH(discover(scratch.path() / "absent.xml"), contains("No such file"));
  CHECK_THROWS_WITH(discover(scratch.path()), contains("Is a directory"));
}

}  // namespace yoke::topology
