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

}  // namespace
}  // namespace yoke::telemetry
