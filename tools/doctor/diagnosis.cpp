#include "tools/doctor/diagnosis.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"

namespace yoke::tools {
namespace {

using Json = nlohmann::ordered_json;
using enum Status;

constexpr std::array<std::string_view, 4> status_names{"ok", "not checked", "warning", "failed"};

std::string_view name_of(Status status) {
  return status_names.at(static_cast<std::size_t>(status));
}

/// Adds the host to an equal finding of other nodes, or else inserts the finding after the others
/// of its check.
void merge_finding(std::vector<Entry>& entries, const Json& found, const std::string& host) {
  const auto status =
      std::ranges::find(status_names, found.at("status").get<std::string>()) - status_names.begin();
  const Entry entry{found.at("check"),
                    {static_cast<Status>(status), found.at("detail"), found.at("cure")},
                    {host}};
  auto place = entries.end();
  for (auto known = entries.begin(); known != entries.end(); ++known) {
    if (known->check != entry.check) continue;
    if (known->finding.detail == entry.finding.detail) return known->hosts.push_back(host);
    place = known + 1;
  }
  entries.insert(place, entry);
}

/// Describes the nodes that reach less than half the median bandwidth.
Words slow_nodes(const std::map<std::string, double>& speeds, const char* doing) {
  std::vector<double> sorted;
  for (const auto& [host, speed] : speeds) sorted.push_back(speed);
  std::ranges::sort(sorted);
  Words slow;
  for (const auto& [host, speed] : speeds) {
    const double usual = sorted[sorted.size() / 2];
    if (2 * speed < usual) {
      slow.push_back(fmt::format("{} {} at {:.3g} GB/s, against {:.3g}", host, doing, speed / 1e9,
                                 usual / 1e9));
    }
  }
  return slow;
}

Finding compare_nodes(const Json& members) {
  std::map<std::string, double> copies;
  std::map<std::string, double> links;
  for (const auto& member : members) {
    const double copy = member.at("copy_speed");
    auto& least = copies.try_emplace(member.at("host"), copy).first->second;
    least = std::min(least, copy);
    if (member.at("link_speed") > 0) links[member.at("host")] = member.at("link_speed");
  }
  if (copies.size() < 2) return {not_checked, "that takes several nodes"};
  if (const auto slow = slow_nodes(links, "sends and receives"); !slow.empty()) {
    return {failed, join(slow, "; "),
            "check its cable, switch port and link speed; until then, --exclude it"};
  }
  if (const auto slow = slow_nodes(copies, "copies to its device"); !slow.empty()) {
    return {failed, join(slow, "; "),
            "check its PCIe links, memory and clocks; until then, --exclude it"};
  }
  if (!links.empty()) return {ok, "none copies or sends at under half the median speed"};
  return {ok,
          "none copies at under half the median speed; to compare links takes three nodes and UCX"};
}

Finding judge_nccl_network(const Json& members) {
  Words networks;
  Words slow_hosts;
  for (const auto& member : members) {
    const std::string network = member.value("nccl_network", "");
    const std::string host = member.at("host");
    if (!network.empty() && std::ranges::count(networks, network) == 0) networks.push_back(network);
    if (network == "Socket" && member.at("has_rdma") && std::ranges::count(slow_hosts, host) == 0) {
      slow_hosts.push_back(host);
    }
  }
  if (networks.empty()) return {not_checked, "the all-reduce did not run over NCCL"};
  if (slow_hosts.empty()) return {ok, "NCCL took " + join(networks, " and ")};
  return {warning, "NCCL took TCP sockets beside an RDMA device, on " + join(slow_hosts, ", "),
          "install libibverbs or the fabric's NCCL plugin; check NCCL_IB_DISABLE and NCCL_IB_HCA"};
}

std::string describe_all_reduce(const AllReduceSpeed& speed) {
  if (speed.ranks == 1) {
    return fmt::format("{} starts; one rank has no bandwidth to measure", speed.backend);
  }
  return fmt::format(
      "right on {} ranks over {}; latency {:.1f} us; bus bandwidth {:.3g} GB/s at {:.0f} MiB",
      speed.ranks, speed.backend, speed.latency_microseconds, speed.bus_gigabytes,
      speed.bytes / (1 << 20));
}

}  // namespace

Status Diagnosis::worst() const {
  Status status = ok;
  for (const auto& entry : entries) {
    if (entry.finding.status != not_checked) status = std::max(status, entry.finding.status);
  }
  return status;
}

std::string to_json(const Diagnosis& diagnosis) {
  Json all{
      {"status", name_of(diagnosis.worst())}, {"findings", Json::array()}, {"all_reduce", nullptr}};
  for (const auto& [check, finding, hosts] : diagnosis.entries) {
    all["findings"].push_back({{"check", check},
                               {"status", name_of(finding.status)},
                               {"hosts", hosts},
                               {"detail", finding.detail},
                               {"cure", finding.cure}});
  }
  if (const auto& speed = diagnosis.all_reduce) {
    all["all_reduce"] = {{"ranks", speed->ranks},
                         {"backend", speed->backend},
                         {"bytes", static_cast<std::int64_t>(speed->bytes)},
                         {"latency_us", speed->latency_microseconds},
                         {"algbw_gb_s", speed->algorithm_gigabytes},
                         {"busbw_gb_s", speed->bus_gigabytes}};
  }
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string to_text(const Diagnosis& diagnosis) {
  std::string text;
  for (auto [check, finding, hosts] : diagnosis.entries) {
    if (hosts.size() > 4) {
      hosts = {hosts[0], hosts[1], fmt::format("and {} more", hosts.size() - 2)};
    }
    const bool everywhere = std::ranges::count(diagnosis.entries, check, &Entry::check) == 1;
    const auto where = everywhere ? "" : "on " + join(hosts, ", ") + ": ";
    text += fmt::format("{:13}{:15}{}{}\n", name_of(finding.status), check, where, finding.detail);
    if (!finding.cure.empty()) text += fmt::format("{:28}cure: {}\n", "", finding.cure);
  }
  return text;
}

Diagnosis diagnose_step(const std::string& printed) {
  const auto result = Json::parse(printed);
  Diagnosis diagnosis;
  Words seen;
  for (const auto& member : result.at("members")) {
    const std::string host = member.at("host");
    const std::string findings = member.at("findings");
    if (findings.empty() || std::ranges::count(seen, host) > 0) continue;
    seen.push_back(host);
    const auto theirs = Json::parse(findings);
    for (const auto& found : theirs.at("findings")) merge_finding(diagnosis.entries, found, host);
  }
  AllReduceSpeed speed{result.at("ranks"), result.at("backend"), result.at("bytes")};
  speed.latency_microseconds = 1e6 * result.at("latency_seconds").get<double>();
  speed.algorithm_gigabytes = speed.bytes / result.at("seconds").get<double>() / 1e9;
  speed.bus_gigabytes = speed.algorithm_gigabytes * 2 * (speed.ranks - 1) / speed.ranks;
  if (speed.ranks > 1) diagnosis.all_reduce = speed;
  diagnosis.entries.push_back({"all-reduce", {ok, describe_all_reduce(speed)}});
  diagnosis.entries.push_back({"NCCL network", judge_nccl_network(result.at("members"))});
  diagnosis.entries.push_back({"slow nodes", compare_nodes(result.at("members"))});
  return diagnosis;
}

}  // namespace yoke::tools
