#include "launcher/watch/failure.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/text.hpp"
#include "launcher/signals.hpp"
#include "launcher/watch/hang.hpp"
#include "launcher/watch/stacks.hpp"

namespace yoke::watch {
namespace {

/// A rank that dies, or destroys its process group on the way out, breaks the others' collectives.
/// They may then exit before it does.
bool is_echo(const RankState& rank) {
  static const Words marks{"connection closed by peer",
                           "connection reset by peer",
                           "broken pipe",
                           "remote process exited",
                           "ncclremoteerror",
                           "gloo/transport",
                           "distnetworkerror",
                           "diststoreerror"};
  if (!rank.exception) return false;
  const auto text = lower_case(rank.exception->text);
  const auto& stack = rank.exception->stack;
  const bool in_torch = !stack.empty() && stack.back().file.find("/torch/") != std::string::npos;
  return in_torch &&
         std::ranges::any_of(marks, [&](auto& mark) { return text.find(mark) != text.npos; });
}

bool has_failed(const RankState& rank) {
  const bool exited_well = rank.exit && rank.exit->wait_status == 0;
  return rank.failure_order > 0 && !exited_well;
}

std::string describe_failure(const RankState& rank, int wait_status) {
  auto text = launcher::describe_exit(wait_status);
  if (rank.exception) {
    text =
        fmt::format("failed with {}, in {}", rank.exception->text, describe(rank.exception->stack));
  }
  if (!rank.exit || !rank.exit->out_of_memory) return text;
  // A shell that wraps the program turns the signal into an exit code.
  if (exit_code(wait_status) == 128 + SIGKILL) {
    return text + ", just as the node's out-of-memory killer struck. Ask for more with --mem";
  }
  return text + ", just after the node's out-of-memory killer had ended a process";
}

}  // namespace

std::optional<Failure> first_failure(const Ranks& ranks) {
  const auto first = std::ranges::min_element(ranks, {}, [](const RankState& rank) {
    return std::tuple(!has_failed(rank), is_echo(rank), rank.failure_order);
  });
  if (!has_failed(*first)) return std::nullopt;
  // Python exits with 1 after an exception, if it is given the time.
  int wait_status = W_EXITCODE(1, 0);
  if (first->exit && !(first->stopped_by_watch && WIFSIGNALED(first->exit->wait_status))) {
    wait_status = first->exit->wait_status;
  }
  const auto number = static_cast<int>(first - ranks.begin());
  Failure failure{number, exit_code(wait_status), "", is_echo(*first)};
  const bool crashed = first->exception || WIFSIGNALED(wait_status);
  const bool obeyed =
      first->stop_signal != 0 && (!crashed || failure.status == 128 + first->stop_signal);
  if (obeyed || wait_status == SIGPIPE || failure.status == stopped_with_checkpoint) return failure;

  failure.text = name_of(ranks, number) + ' ' + describe_failure(*first, wait_status);
  if (const auto odd = describe_odd_shape(ranks); !odd.empty()) failure.text += "; " + odd;
  std::vector<int> left_early;
  for (int rank = 0; rank < std::ssize(ranks) && failure.is_echo; ++rank) {
    const auto& state = ranks[rank];
    if (state.exit && state.exit->wait_status == 0 && !state.stopped_by_watch) {
      left_early.push_back(rank);
    }
  }
  if (!left_early.empty()) {
    failure.text =
        fmt::format("{} exited with 0 while the others still needed {}: {}",
                    left_early.size() == 1 ? name_of(ranks, left_early[0]) : list_of(left_early),
                    left_early.size() == 1 ? "it" : "them", failure.text);
  }
  return failure;
}

}  // namespace yoke::watch
