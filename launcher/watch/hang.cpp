// The findings are tried in this order, as each can also cause those after it:
//
//   1. a node is silent, or a process is stopped;
//   2. a rank does not wait, although ranks of one of its groups do;
//   3. a rank waits in another collective than most of its group, or with another shape;
//   4. all ranks of a group wait in the same collective, which leaves the network.

#include "launcher/watch/hang.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/lost_contact.hpp"
#include "base/text.hpp"
#include "launcher/watch/stacks.hpp"
#include "launcher/watch/tree.hpp"
#include "topology/indexes.hpp"

namespace yoke::watch {
namespace {

using RankList = std::vector<int>;
using Groups = std::vector<std::pair<std::string, RankList>>;

template <class Test>
RankList ranks_where(const Ranks& ranks, Test test) {
  RankList found;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (test(rank)) found.push_back(rank);
  }
  return found;
}

/// Groups ranks by a text. The largest group comes first, and of equal ones the lowest rank's.
template <class Key>
Groups grouped(const RankList& ranks, Key key) {
  std::map<std::string, RankList> by_key;
  for (const int rank : ranks) by_key[key(rank)].push_back(rank);
  Groups groups(by_key.begin(), by_key.end());
  std::ranges::sort(groups, {}, [](const auto& group) {
    return std::pair(-std::ssize(group.second), group.second.front());
  });
  return groups;
}

/// Turns "nccl:all_reduce" into "all-reduce 18204".
std::string title_of(const Collective& collective) {
  if (collective.group.empty()) return collective.name;
  auto name = collective.name.substr(collective.name.find(':') + 1);
  if (name == "all_reduce_barrier") name = "barrier";
  std::ranges::replace(name, '_', '-');
  auto title = fmt::format("{} {}", trim(name.substr(name.starts_with('-'))), collective.number);
  if (collective.group != "0") title += " of group " + collective.group;
  return title;
}

/// In the other collectives, ranks may rightly give different shapes.
std::string shape_of(const Collective& collective) {
  for (const char* kind : {"reduce", "broadcast", "all_gather"}) {
    if (collective.name.find(kind) != std::string::npos) return collective.shape;
  }
  return "";
}

class Diagnosis {
 public:
  Diagnosis(const Ranks& ranks, std::chrono::duration<double> time)
      : ranks_(ranks),
        time_(time),
        waiters_(ranks_where(ranks, [&](int rank) { return waits(rank); })),
        collectives_(grouped(waiters_, [&](int rank) { return signature(rank); })) {}

  [[nodiscard]] std::optional<Hang> explain(const Words& nodes) const {
    if (auto hang = silent_node(nodes)) return hang;
    if (auto hang = stopped_process()) return hang;
    if (waiters_.empty()) return std::nullopt;
    if (auto hang = absent_rank()) return hang;
    if (auto hang = mismatch()) return hang;
    return network();
  }

 private:
  [[nodiscard]] bool waits(int rank) const {
    const auto& state = ranks_[rank];
    return !state.exit && state.snapshot && !state.snapshot->collective.name.empty();
  }
  [[nodiscard]] const Collective& collective(int rank) const {
    return ranks_[rank].snapshot->collective;
  }
  [[nodiscard]] std::string signature(int rank) const {
    return title_of(collective(rank)) + ' ' + shape_of(collective(rank));
  }
  [[nodiscard]] bool waits_for(int waiter, int rank) const {
    const auto& members = collective(waiter).members;
    return members.empty() || std::ranges::count(members, rank) > 0;
  }

  [[nodiscard]] std::optional<Hang> silent_node(const Words& nodes) const {
    std::set<int> silent;
    for (const auto& rank : ranks_) {
      if (rank.node_silent) silent.insert(rank.member->node);
    }
    if (silent.empty()) return std::nullopt;
    // The nodes below a silent one in the tree cannot be heard either.
    Words names;
    for (const int node : silent) {
      if (!silent.contains(parent_node(node))) names.push_back(nodes.at(node));
    }
    const int first = *silent.begin();
    const auto there = ranks_where(ranks_, [&](int r) { return ranks_[r].member->node == first; });
    auto finding =
        fmt::format("{}, with {}", describe_silent_node(names[0], time_), list_of(there));
    if (names.size() > 1) finding += fmt::format("; so are {} more nodes", names.size() - 1);
    return Hang{with_places(finding, {}), "node " + names[0], "node " + names[0]};
  }

  [[nodiscard]] std::optional<Hang> stopped_process() const {
    const auto frozen = ranks_where(ranks_, [&](int rank) { return ranks_[rank].frozen; });
    if (frozen.empty()) return std::nullopt;
    const auto name = name_of(ranks_, frozen[0]);
    auto finding =
        fmt::format("{} is frozen: its process has been stopped for {:.0f} s", name, time_.count());
    if (!waiters_.empty()) finding += "; the others wait in " + title_of(collective(majority()));
    return Hang{with_places(finding + also(frozen, "frozen"), {}), name, "frozen " + name};
  }

  [[nodiscard]] std::optional<Hang> absent_rank() const {
    const auto waiter_for = [&](int rank) {
      return std::ranges::find_if(
          collectives_, [&](const auto& group) { return waits_for(group.second[0], rank); });
    };
    const auto absent = ranks_where(
        ranks_, [&](int rank) { return !waits(rank) && waiter_for(rank) != collectives_.end(); });
    if (absent.empty()) return std::nullopt;
    const int culprit = absent[0];
    const int waiter = waiter_for(culprit)->second[0];
    const bool seen = ranks_[culprit].exit || !stack(culprit).empty();
    const auto finding = fmt::format(
        "{}: {} in {}, {}", held_up(culprit, waiters_.size()),
        waiters_.size() == 1 ? "that one waits" : "they wait", title_of(collective(waiter)),
        seen ? "which it has not reached" : "and the watch cannot see whether it does");
    return Hang{with_places(finding + also(absent, "absent"), culprit), name_of(ranks_, culprit),
                fmt::format("{} {}", culprit, first_difference(culprit, waiter))};
  }

  [[nodiscard]] std::optional<Hang> mismatch() const {
    const int usual = majority();
    const auto others = ranks_where(ranks_, [&](int rank) {
      return waits(rank) && waits_for(usual, rank) && signature(rank) != signature(usual);
    });
    if (others.empty()) return std::nullopt;
    const int culprit = others[0];
    const auto& theirs = collective(usual);
    const auto& own = collective(culprit);
    auto difference = "but it is in a different collective, " + title_of(own);
    if (title_of(own) == title_of(theirs)) {
      difference =
          fmt::format("with {}, but it has given another shape, {}", theirs.shape, own.shape);
    }
    const auto count = collectives_[0].second.size();
    const auto finding =
        fmt::format("{}: {} in {}, {}", held_up(culprit, count),
                    count == 1 ? "that one waits" : "they wait", title_of(theirs), difference);
    return Hang{with_places(finding + also(others, "at odds"), culprit), name_of(ranks_, culprit),
                fmt::format("{} {}", culprit, own.name)};
  }

  [[nodiscard]] Hang network() const {
    const auto& inside = collectives_[0].second;
    const auto& common = collective(majority());
    auto finding = fmt::format("all {} have been inside {} for {:.0f} s, so no rank is missing",
                               counted(inside.size(), "rank"), title_of(common), time_.count());
    if (common.name.find("recv") == std::string::npos) {
      finding += ": suspect the network. yoke doctor under srun checks it";
    }
    return {with_places(finding, {}), "", "network"};
  }

  [[nodiscard]] int majority() const { return collectives_[0].second[0]; }

  [[nodiscard]] std::string held_up(int culprit, std::size_t waiters) const {
    const auto whom = waiters + 1 == ranks_.size() ? fmt::format("the other {}", waiters)
                                                   : counted(waiters, "other rank");
    return fmt::format("{} has held up {} for {:.0f} s", name_of(ranks_, culprit),
                       ranks_.size() == 2 ? "the other rank" : whom, time_.count());
  }

  static std::string also(const RankList& culprits, const char* adjective) {
    if (culprits.size() < 2) return "";
    return fmt::format("; also {}: {}", adjective, list_of({culprits.begin() + 1, culprits.end()}));
  }

  [[nodiscard]] const Stack& stack(int rank) const {
    static const Stack none;
    return ranks_[rank].snapshot ? ranks_[rank].snapshot->stack : none;
  }

  /// Returns the frame at which a rank has left the path of the others, such as a call of
  /// validate().
  [[nodiscard]] std::string first_difference(int rank, int other) const {
    const auto own = std::ranges::mismatch(stack(rank), stack(other)).in1;
    return own == stack(rank).end() ? "" : describe(*own);
  }

  /// Returns what follows "it is" or "they are". It is empty if nothing is known.
  [[nodiscard]] std::string whereabouts(int rank) const {
    const auto& state = ranks_[rank];
    if (state.exit) return "no longer running";
    if (state.exception) return "exiting, after " + state.exception->text;
    if (!state.snapshot) return "";
    Words parts;
    if (!stack(rank).empty()) parts.push_back("in " + describe(stack(rank)));
    if (state.snapshot->holds_gil) parts.emplace_back("with the GIL held");
    if (state.snapshot->in_kernel) {
      parts.emplace_back("blocked in the kernel, as by a disk, a file server or a driver");
    }
    return join(parts, ", ");
  }

  /// Returns the finding, the culprit's place, and those of the largest groups of other ranks.
  [[nodiscard]] Words with_places(const std::string& finding, std::optional<int> culprit) const {
    constexpr std::size_t most_groups = 4;
    Words lines{finding};
    if (culprit && !whereabouts(*culprit).empty())
      lines.push_back("  it is " + whereabouts(*culprit));
    const auto others = ranks_where(
        ranks_, [&](int rank) { return rank != culprit && !whereabouts(rank).empty(); });
    const auto groups = grouped(others, [&](int rank) { return whereabouts(rank); });
    std::size_t shown = 0;
    for (std::size_t i = 0; i < std::min(groups.size(), most_groups); ++i) {
      const auto& [place, group] = groups[i];
      lines.push_back(
          fmt::format("  {} {} {}", list_of(group), group.size() == 1 ? "is" : "are", place));
      shown += group.size();
    }
    if (shown < others.size()) {
      lines.push_back(fmt::format("  and {} in {}; --yoke-out keeps every stack",
                                  counted(others.size() - shown, "more rank"),
                                  counted(groups.size() - most_groups, "other place")));
    }
    return lines;
  }

  const Ranks& ranks_;
  std::chrono::duration<double> time_;
  RankList waiters_;
  Groups collectives_;  ///< These are the waiters, by the collective that they are in.
};

}  // namespace

std::optional<Hang> explain_hang(const Ranks& ranks, const Words& nodes,
                                 std::chrono::duration<double> time) {
  return Diagnosis(ranks, time).explain(nodes);
}

std::string describe_odd_shape(const Ranks& ranks) {
  std::vector<Collective> last;
  for (const auto& rank : ranks) {
    last.push_back(rank.exception ? rank.exception->collective
                                  : rank.snapshot.value_or(Snapshot{}).collective);
  }
  const auto known = ranks_where(ranks, [&](int rank) { return !shape_of(last[rank]).empty(); });
  for (const auto& [title, inside] :
       grouped(known, [&](int rank) { return title_of(last[rank]); })) {
    const auto shapes = grouped(inside, [&](int rank) { return last[rank].shape; });
    if (shapes.size() < 2) continue;
    return fmt::format("in {}, {} had given another shape, {}, than the {} of {}", title,
                       name_of(ranks, shapes.back().second[0]), shapes.back().first,
                       shapes[0].first, list_of(shapes[0].second));
  }
  return "";
}

std::string describe_silent_node(const std::string& node, std::chrono::duration<double> time) {
  return fmt::format("node {} {}, and has not been heard for {:.0f} s", node, is_cut_off,
                     time.count());
}

std::string list_of(const std::vector<int>& ranks) {
  constexpr std::size_t longest = 40;
  auto list = topology::format_indexes(ranks);
  if (list.size() > longest) {
    list =
        fmt::format("{},... ({} in all)", list.substr(0, list.rfind(',', longest)), ranks.size());
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + list;
}

}  // namespace yoke::watch
