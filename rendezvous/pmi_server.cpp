// Slurm's PMI knows only tasks, so in a fan-out each node serves its own ranks. One thread answers
// their requests, which are lines of key=value words. A key that a rank has put becomes visible on
// all nodes at the next barrier.
//
// After an error the server closes the sockets, on which MPICH aborts.

#include "rendezvous/pmi_server.hpp"

#include <fmt/format.h>

#include <thread>

#include "base/text.hpp"
#include "rendezvous/link.hpp"

namespace yoke::rendezvous {
namespace {

/// Tells MPICH which ranks share a node, as blocks of (first node, nodes, ranks on each).
std::string process_mapping(const RanksByNode& nodes) {
  std::string text = "(vector";
  for (std::size_t first = 0, end = 0; first < nodes.size(); first = end) {
    while (end < nodes.size() && nodes[end].size() == nodes[first].size()) ++end;
    text += fmt::format(",({},{},{})", first, end - first, nodes[first].size());
  }
  return text + ')';
}

class PmiServer {
 public:
  PmiServer(const RanksByNode& nodes, std::vector<Descriptor> sockets, Exchange* relay)
      : relay_(relay), store_{{"PMI_process_mapping", process_mapping(nodes)}} {
    for (const auto& ranks : nodes) size_ += ranks.size();
    for (auto& socket : sockets) links_.emplace_back(std::move(socket));
  }

  void run() {
    for (;;) {
      std::vector<pollfd> descriptors;
      for (const auto& link : links_) descriptors.push_back(link.awaited());
      wait_for(descriptors, Clock::now() + std::chrono::minutes(1));
      for (auto& link : links_) {
        for (const auto& line : link.receive()) serve(link, line);
      }
    }
  }

 private:
  void serve(Link& link, const std::string& line) {
    std::map<std::string, std::string> request;
    for (const auto& word : words(line)) {
      request[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
    }
    if (request["cmd"] == "barrier_in") return enter_barrier();
    if (request["cmd"] == "abort") return link.close();
    link.send_line("cmd=" + answer(request));
  }

  std::string answer(std::map<std::string, std::string>& request) {
    const auto& command = request["cmd"];
    if (command == "init" && request["pmi_version"] == "1") {
      return "response_to_init pmi_version=1 pmi_subversion=1 rc=0";
    }
    if (command == "get_maxes") return "maxes kvsname_max=256 keylen_max=64 vallen_max=1024";
    if (command == "get_appnum") return "appnum appnum=0";
    if (command == "get_universe_size") return fmt::format("universe_size size={}", size_);
    if (command == "get_my_kvsname") return "my_kvsname kvsname=yoke";
    if (command == "finalize") return "finalize_ack";
    if (command == "put") {
      store_[request["key"]] = request["value"];
      unshared_ += request["key"] + '=' + request["value"] + ' ';
      return "put_result rc=0";
    }
    if (command == "get") {
      const auto found = store_.find(request["key"]);
      if (found == store_.end()) return "get_result rc=-1 msg=key_not_found";
      return "get_result rc=0 msg=success value=" + found->second;
    }
    throw std::runtime_error(fmt::format(
        "the program's MPI sent '{}', and a task that starts several ranks serves only plain "
        "PMI-1. Ask for a task for each GPU",
        command == "init" ? "init, for PMI-" + request["pmi_version"] : command));
  }

  void enter_barrier() {
    if (++waiting_ < links_.size()) return;
    waiting_ = 0;
    const auto mine = std::exchange(unshared_, {});
    if (relay_ != nullptr) {
      for (const auto& pair : words(join(relay_->all_gather(mine), ""))) {
        store_[pair.substr(0, pair.find('='))] = pair.substr(pair.find('=') + 1);
      }
    }
    for (auto& link : links_) link.send_line("cmd=barrier_out");
  }

  Exchange* relay_;
  std::map<std::string, std::string> store_;
  std::string unshared_;
  std::vector<Link> links_;
  std::size_t size_ = 0, waiting_ = 0;
};

}  // namespace

void start_pmi_server(const RanksByNode& nodes, std::vector<Descriptor> sockets, Exchange* relay) {
  std::thread([server = PmiServer(nodes, std::move(sockets), relay)]() mutable {
    try {
      server.run();
    } catch (const std::exception& error) {
      say(error.what());
    }
  }).detach();
}

}  // namespace yoke::rendezvous
