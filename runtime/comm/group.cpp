#include "runtime/comm/group.hpp"

#include <algorithm>

#include "runtime/comm/collectives.hpp"

namespace yoke::comm {
namespace {

class SubgroupLinks : public Links {
 public:
  SubgroupLinks(Group& whole, std::vector<int> ranks)
      : Links(static_cast<int>(std::ranges::find(ranks, whole.rank()) - ranks.begin()),
              static_cast<int>(ranks.size())),
        whole_(whole),
        ranks_(std::move(ranks)) {}

  void transfer(int to, Bytes out, int from, Bytes in) override {
    whole_.exchange(message(to, out), message(from, in), nullptr);
  }

 private:
  [[nodiscard]] Message message(int peer, Bytes bytes) const {
    if (peer == nobody) return {};
    return {ranks_.at(peer), bytes.data(), bytes.size()};
  }

  Group& whole_;
  std::vector<int> ranks_;
};

class HostSubgroup : public Group {
 public:
  HostSubgroup(Group& whole, std::vector<int> ranks)
      : backend_(whole.backend()), links_(whole, std::move(ranks)) {}

  [[nodiscard]] int rank() const override { return links_.rank; }
  [[nodiscard]] int size() const override { return links_.size; }
  [[nodiscard]] std::string_view backend() const override { return backend_; }

  void all_reduce(Buffer buffer, Reduction reduction, Stream /*stream*/) override {
    comm::all_reduce(links_, buffer, reduction);
  }
  void start_sum(Buffer buffer, Stream stream) override {
    all_reduce(buffer, Reduction::sum, stream);
  }
  void broadcast(void* data, std::size_t bytes, int root, Stream /*stream*/) override {
    comm::broadcast(links_, bytes_at(data, bytes), root);
  }
  void all_gather(const void* mine, void* all, std::size_t bytes, Stream /*stream*/) override {
    comm::all_gather(links_, mine, bytes_at(all, bytes * size()));
  }
  void barrier() override {
    std::uint8_t unused = 0;
    all_reduce({&unused, 1, DataType::uint8}, Reduction::max, nullptr);
  }
  void exchange(Message out, Message in, Stream /*stream*/) override { links_.exchange(out, in); }

 private:
  std::string_view backend_;
  SubgroupLinks links_;
};

}  // namespace

std::string exchange_text(Group& hosts, int peer, std::string out, bool receives) {
  std::uint64_t sent = out.size();
  std::uint64_t coming = 0;
  hosts.exchange({peer, &sent, out.empty() ? 0 : sizeof sent},
                 {peer, &coming, receives ? sizeof coming : 0}, nullptr);
  std::string in(coming, '\0');
  hosts.exchange({peer, out.data(), out.size()}, {peer, in.data(), in.size()}, nullptr);
  return in;
}

std::unique_ptr<Group> host_subgroup(Group& whole, std::vector<int> ranks) {
  return std::make_unique<HostSubgroup>(whole, std::move(ranks));
}

}  // namespace yoke::comm
