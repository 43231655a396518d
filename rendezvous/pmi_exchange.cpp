#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <stdexcept>

#include "base/text.hpp"
#include "rendezvous/exchange.hpp"

namespace yoke::rendezvous {
namespace {

/// A PMI value holds under 1,024 characters, and no space or equals sign. Encoding doubles the
/// size.
constexpr std::size_t bytes_per_value = 400;

std::string encoded(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) {
    text += {static_cast<char>('a' + byte / 16), static_cast<char>('a' + byte % 16)};
  }
  return text;
}

std::string decoded(std::string_view text) {
  std::string bytes;
  for (std::size_t i = 0; i + 1 < text.size(); i += 2) {
    bytes += static_cast<char>((text[i] - 'a') * 16 + text[i + 1] - 'a');
  }
  return bytes;
}

class PmiExchange : public Exchange {
 public:
  PmiExchange(int task, int tasks, int fd) : task_(task), tasks_(tasks), socket_(fd) {}

  ~PmiExchange() override {
    try {
      if (!store_.empty()) call("finalize");
    } catch (const std::exception&) {
      socket_.reset();
    }
  }

  Words all_gather(const std::string& mine) override {
    if (round_++ == 0) {
      call("init pmi_version=1 pmi_subversion=1");
      store_ = call("get_my_kvsname")["kvsname"];
    }
    // Each chunk begins with "+" if another follows, and with "." if it is the last.
    for (std::size_t chunk = 0; chunk * bytes_per_value <= mine.size(); ++chunk) {
      const bool more = (chunk + 1) * bytes_per_value <= mine.size();
      const auto text = encoded(mine.substr(chunk * bytes_per_value, bytes_per_value));
      call(fmt::format("put {} value={}{}", key(task_, chunk), more ? '+' : '.', text));
    }
    call("barrier_in");
    Words all(tasks_);
    for (int task = 0; task < tasks_; ++task) {
      std::string value = "+";
      for (std::size_t chunk = 0; value.starts_with('+'); ++chunk) {
        value = call("get " + key(task, chunk))["value"];
        all[task] += decoded(value.substr(1));
      }
    }
    return all;
  }

 private:
  [[nodiscard]] std::string key(int task, std::size_t chunk) const {
    return fmt::format("kvsname={} key=yoke-{}-{}-{}", store_, round_, task, chunk);
  }

  std::map<std::string, std::string> call(const std::string& command) {
    const auto request = "cmd=" + command + '\n';
    if (send(socket_.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) {
      throw std::runtime_error(
          "Slurm's PMI is closed, as it serves only a task's first program; use yrun for a script "
          "that runs several");
    }
    std::string line;
    while (!line.ends_with('\n')) {
      pollfd readable{socket_.get(), POLLIN, 0};
      std::string buffer(2048, '\0');
      ssize_t got = 0;
      if (poll(&readable, 1, static_cast<int>(exchange_limit.count()) * 1000) > 0) {
        got = read(socket_.get(), buffer.data(), buffer.size());
      }
      if (got <= 0) throw std::runtime_error("not every task answered through Slurm's PMI");
      line.append(buffer, 0, got);
    }
    std::map<std::string, std::string> fields{{"rc", "0"}};
    for (const auto& word : words(line)) {
      fields[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
    }
    if (fields["rc"] != "0") throw std::runtime_error("Slurm's PMI refused: " + trim(line));
    return fields;
  }

  int task_, tasks_;
  Descriptor socket_;
  std::string store_;
  int round_ = 0;
};

}  // namespace

std::unique_ptr<Exchange> pmi_exchange(int task, int tasks, int fd) {
  return std::make_unique<PmiExchange>(task, tasks, fd);
}

}  // namespace yoke::rendezvous
