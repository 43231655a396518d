#include "runtime/telemetry/verdict.hpp"

#include "tests/unit/catch.hpp"

namespace yoke::telemetry {
namespace {

TEST_CASE("a straggler with a busy core is named only if the other ranks' cores are free") {
  const Interference busy{.seconds = 5, .sampled = 5, .queued = 2.4, .foreign_cpu = 2.5};
  Evidence evidence{.members = {{0, "n1", "", {0}}, {0, "n1", "", {1}}},
                    .ranks = {{.time = {.compute = 3.6, .waiting = 1.2}, .samples = 1280},
                              {.time = {.compute = 4.7, .waiting = 0.1}, .samples = 1280}},
                    .steps = 40,
                    .slow_ranks = {1},
                    .interference = {{.seconds = 5, .sampled = 5}, busy}};
  CHECK(judge(evidence).cause == "slow_rank");
  evidence.interference[0] = busy;
  CHECK(judge(evidence).cause == "busy_cores");
}

TEST_CASE("of a straggler and a small batch, the one that costs more is named") {
  Evidence evidence{.members = {{0, "n1", "", {0}}, {0, "n1", "", {1}}},
                    .ranks = {{.time = {.compute = 1, .waiting = 2}, .samples = 1280},
                              {.time = {.compute = 3}, .samples = 1280}},
                    .steps = 40,
                    .slow_ranks = {1},
                    .interference = {{}, {}}};
  evidence.workload.larger_batch = {{.per_rank = 256, .speed_up = 6}};
  CHECK(judge(evidence).cause == "small_batch");
  evidence.workload.larger_batch->speed_up = 2.5;
  CHECK(judge(evidence).cause == "slow_rank");
}

}  // namespace
}  // namespace yoke::telemetry
