#include <sys/wait.h>

#include <random>

#include "launcher/last_line.hpp"
#include "launcher/watch/failure.hpp"
#include "launcher/watch/hang.hpp"
#include "launcher/watch/stacks.hpp"
#include "launcher/watch/timing.hpp"
#include "runtime/health/failure_detector.hpp"
#include "tests/unit/catch.hpp"

namespace yoke::watch {
namespace {

using namespace std::chrono_literals;

/// Returns ranks, eight to a node, that all wait in one all-reduce.
Ranks waiting_ranks(int count) {
  Ranks ranks(count);
  for (int rank = 0; rank < count; ++rank) {
    ranks[rank].member = Member{rank / 8, fmt::format("n{}", rank / 8), "0000:16:00.0"};
    ranks[rank].snapshot =
        Snapshot{.stack = {{"/home/train.py", 90, "main"}},
                 .collective = {"nccl:all_reduce", "0", {}, 18204, "float [1000]"}};
  }
  return ranks;
}

Words hang_lines(const Ranks& ranks) {
  Words nodes;
  for (std::size_t node = 0; node * 8 < ranks.size(); ++node)
    nodes.push_back(fmt::format("n{}", node));
  return explain_hang(ranks, nodes, 60s).value_or(Hang{}).lines;
}

TEST_CASE("a hang of 512 ranks takes a few lines") {
  auto ranks = waiting_ranks(512);
  ranks[13].snapshot =
      Snapshot{{{"/home/train.py", 120, "<module>"},
                {"/home/train.py", 88, "load_shard"},
                {"/env/site-packages/torch/utils/data/dataloader.py", 1, "__next__"},
                {"/home/data.py", 41, "__getitem__"}}};
  CHECK(hang_lines(ranks) ==
        Words{"rank 13 on n1 (GPU 0000:16:00.0) has held up the other 511 for 60 s: they wait in "
              "all-reduce 18204, which it has not reached",
              "  it is in train.py:88 load_shard, then data.py:41 __getitem__",
              "  ranks 0-12,14-511 are in train.py:90 main"});
  for (int rank = 0; rank < 512; ++rank) ranks[rank].snapshot->stack[0].line = rank % 100;
  const auto lines = hang_lines(ranks);
  CHECK(lines.size() == 7);
  CHECK(lines.back() == "  and 487 more ranks in 96 other places; --yoke-out keeps every stack");
}

TEST_CASE("a hang with another shape names the rank that differs, unless shapes may differ") {
  auto ranks = waiting_ranks(8);
  ranks[0].snapshot->collective.shape = "float [999]";
  CHECK(hang_lines(ranks)[0] ==
        "rank 0 on n0 (GPU 0000:16:00.0) has held up the other 7 for 60 s: they wait in all-reduce "
        "18204, with float [1000], but it has given another shape, float [999]");
  for (auto& rank : ranks) rank.snapshot->collective.name = "nccl:all_to_all";
  CHECK(hang_lines(ranks)[0].starts_with("all 8 ranks have been inside all-to-all 18204"));
}

TEST_CASE("a hang is put down only to a member of the group that waits") {
  auto ranks = waiting_ranks(4);
  ranks[0].snapshot->collective = ranks[3].snapshot->collective = {};
  ranks[1].snapshot->collective.members = ranks[2].snapshot->collective.members = {1, 2, 3};
  CHECK(hang_lines(ranks)[0].starts_with("rank 3 on n0 (GPU 0000:16:00.0) has held up 2 other"));
  ranks[1].snapshot->collective = ranks[2].snapshot->collective = {};
  CHECK(hang_lines(ranks).empty());
}

TEST_CASE("the nodes below a silent one are not named with it") {
  auto ranks = waiting_ranks(160);
  for (auto& rank : ranks) {
    const int node = rank.member->node;
    rank.frozen = rank.node_silent = node == 1 || (node >= 9 && node <= 16);
  }
  CHECK(hang_lines(ranks)[0] ==
        "node n1 is frozen or cut off, and has not been heard for 60 s, with ranks 8-15");
}

TEST_CASE("a failure in a collective gives way to a later one with a cause of its own") {
  auto ranks = waiting_ranks(3);
  CHECK(!first_failure(ranks));
  ranks[0].exception = {"RuntimeError: Connection closed by peer", {{"/x/torch/a.py", 1, "f"}}};
  ranks[0].exit = Exit{W_EXITCODE(1, 0)};
  ranks[0].failure_order = 1;
  CHECK(first_failure(ranks)->rank == 0);
  ranks[2].exit = Exit{W_EXITCODE(7, 0)};
  ranks[2].failure_order = 2;
  CHECK(first_failure(ranks)->status == 7);
  // The script's own connection is no collective.
  ranks[0].exception->stack[0].file = "/home/download.py";
  CHECK(first_failure(ranks)->rank == 0);
}

TEST_CASE("an hour of noisy samples shows the straggler, and no other rank") {
  constexpr int size = 64;
  constexpr int samples = 7;
  const auto busy_share = [](int rank, int beat) {
    if (rank == 5 && beat >= 7000) return 0.95;
    return rank == 9 ? 0.9 : 0.45;  // Rank 9 waits for a core half of the time.
  };
  auto ranks = waiting_ranks(size);
  StragglerWatch watch(size);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<std::pair<int, int>> named;
  for (int beat = 0; beat < 7200; ++beat) {
    for (int rank = 0; rank < size; ++rank) {
      const double busy =
          0.5 * std::binomial_distribution(samples, busy_share(rank, beat))(random) / samples;
      ranks[rank].beat.compute += busy;
      ranks[rank].beat.collective += 0.5 - busy;
      if (rank == 9) ranks[rank].beat.queued += 0.25;
    }
    for (const int rank : watch.measure(ranks)) named.emplace_back(rank, beat);
  }
  REQUIRE(named.size() == 1);
  CHECK(named[0].first == 5);
  CHECK(named[0].second < 7040);
}

TEST_CASE("the failure detector tells a silent rank from one that stalls or waits") {
  using Finding = health::FailureDetector::Finding;
  health::FailureDetector detector(3s);
  auto now = comm::Clock::now();
  const auto after = [&](int seconds, std::optional<health::FailureDetector::Beat> beat) {
    auto finding = Finding::none;
    for (int i = 0; i < seconds; ++i) {
      if (beat) detector.hear(*beat);
      finding = detector.check(now += 1s);
    }
    return finding;
  };
  CHECK(after(9, std::nullopt) == Finding::none);
  CHECK(after(4, {{1, false}}) == Finding::none);
  CHECK(after(1, {{1, false}}) == Finding::stalled);
  CHECK(after(5, {{1, true}}) == Finding::held_up);
  CHECK(after(1, {{2, true}}) == Finding::none);
  CHECK(detector.check(now += 1h) == Finding::none);  // This process was stopped itself.
  CHECK(after(3, std::nullopt) == Finding::frozen);
}

TEST_CASE("faulthandler's stacks are read outermost first") {
  const auto snapshot = parse_dump(
      "Current thread 0x00007f01 (most recent call first):\n  File \"a.py\", line 3 in serve\n\n"
      "Thread 0x00007f02 [python] (most recent call first):\n"
      "  File \"/my in dir/b.py\", line 41 in inner\n  File \"c.py\", line ??? in <module>\n  "
      "...\n",
      0x7f02);
  CHECK(snapshot.stack == Stack{{"c.py", 0, "<module>"}, {"/my in dir/b.py", 41, "inner"}});
  CHECK(snapshot.other_threads.size() == 1);
}

TEST_CASE("only the watch's whole last line is held back") {
  const auto line = "1: yoke: " + launcher::last_line("rank 1 exited with 5", 5) + '\n';
  auto text = "before\n" + line + "after\n";
  CHECK(launcher::status_in(launcher::take_last_line(text)) == 5);
  CHECK(text == "before\nafter\n");
  text = line.substr(0, line.size() - 1);
  CHECK(launcher::take_last_line(text).empty());
}

}  // namespace
}  // namespace yoke::watch
