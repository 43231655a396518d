// A gate's ports follow from its secret. It listens on the first of a few such ports that is free,
// and its callers try them in turn:
//
//   gate:    its nonce, and a proof over that nonce and the port
//   caller:  its number, its nonce, and a proof over both nonces
//   gate:    a proof over both nonces
//
// A proof is a keyed hash. The caller says nothing until it has seen the first, so it sends nothing
// to a stranger who holds one of the ports. The port in the proof keeps that stranger from
// relaying. The links are not encrypted, as Slurm's own streams are not.

#include "rendezvous/gate.hpp"

#include <boost/uuid/name_generator_sha1.hpp>
#include <boost/uuid/string_generator.hpp>
#include <boost/uuid/uuid_io.hpp>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <memory>

#include "base/random.hpp"
#include "base/text.hpp"

namespace yoke::rendezvous {
namespace {

using namespace std::chrono_literals;

constexpr int ports_to_try = 4;
constexpr std::size_t longest_greeting = 256;
constexpr std::size_t most_strangers = 256;
constexpr auto time_to_greet = 10s;

/// Returns 122 bits of the SHA-1 of the secret, the gate's name and the words.
std::string proof(const GateAddress& address, const Words& parts) {
  const auto secret = boost::uuids::string_generator()(address.secret);
  const auto text = address.name + ' ' + join(parts, " ");
  return to_string(boost::uuids::name_generator_sha1(secret)(text));
}

/// The ports lie below the kernel's ephemeral ones.
int port_of(const GateAddress& address, int attempt) {
  const auto hash = proof(address, {"port", std::to_string(attempt)});
  const auto port = static_cast<int>(10000 + std::stoul(hash.substr(0, 8), nullptr, 16) % 22000);
  return port == address.reserved_port ? 9999 : port;
}

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

/// A null `host` means every interface.
Addresses resolve(const char* host, int port) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host, std::to_string(port).c_str(), &hints, &found) != 0) found = nullptr;
  return {found, freeaddrinfo};
}

/// Accepted sockets inherit the options. A script's next program uses the same ports again.
Descriptor tcp_socket(int flags) {
  Descriptor made(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  constexpr int on = 1;
  setsockopt(made.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(made.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return made;
}

/// Waits for a line, and returns its words. Later lines stay in the link.
Words await_words(Link& link, Clock::duration limit) {
  const auto line = link.await_line(Clock::now() + limit, longest_greeting);
  return words(line.value_or(""));
}

Link call_port(const GateAddress& address, int port, int caller) {
  const auto found = resolve(address.host.c_str(), port);
  auto made = tcp_socket(0);
  constexpr timeval limit{2, 0};
  setsockopt(made.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  if (!found || connect(made.get(), found->ai_addr, found->ai_addrlen) != 0) return {};
  Link link(std::move(made));
  const auto greeting = await_words(link, 2s);
  if (greeting.size() != 2 ||
      greeting[1] != proof(address, {"greeting", greeting[0], std::to_string(port)})) {
    return {};
  }
  const auto number = std::to_string(caller);
  const auto nonce = random_hex(16);
  link.send_line(
      join({number, nonce, proof(address, {"caller", number, greeting[0], nonce})}, " "));
  const Words expected{proof(address, {"gate", number, greeting[0], nonce})};
  if (await_words(link, time_to_greet) != expected) return {};
  return link;
}

}  // namespace

Link call(const GateAddress& address, int caller) {
  for (int attempt = 0; attempt < ports_to_try; ++attempt) {
    if (auto link = call_port(address, port_of(address, attempt), caller)) return link;
  }
  return {};
}

Gate::Gate(GateAddress address, std::size_t expected)
    : address_(std::move(address)), expected_(expected) {
  // A cluster on the loopback interface stays there.
  const auto& own = address_.host;
  const char* host = own.starts_with("127.") || own == "localhost" ? own.c_str() : nullptr;
  for (int attempt = 0; attempt < ports_to_try; ++attempt) {
    port_ = port_of(address_, attempt);
    const auto found = resolve(host, port_);
    listener_ = tcp_socket(SOCK_NONBLOCK);
    if (found && bind(listener_.get(), found->ai_addr, found->ai_addrlen) == 0 &&
        listen(listener_.get(), SOMAXCONN) == 0) {
      return;
    }
  }
  throw std::system_error(errno, std::generic_category(), "cannot listen on a TCP port");
}

void Gate::add_awaited(std::vector<pollfd>& descriptors) const {
  descriptors.push_back({listener_.get(), POLLIN, 0});
  for (const auto& caller : callers_) descriptors.push_back(caller.link.awaited());
}

void Gate::admit(std::map<int, Link>& links) {
  while (listener_) {
    Descriptor accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!accepted) break;
    if (callers_.size() >= expected_ + most_strangers) callers_.pop_front();
    auto& [link, nonce, deadline] = callers_.emplace_back(
        Caller{Link(std::move(accepted)), random_hex(16), Clock::now() + time_to_greet});
    link.send_line(nonce + ' ' + proof(address_, {"greeting", nonce, std::to_string(port_)}));
  }
  for (auto& caller : callers_) hear(caller, links);
  if (links.size() == expected_) listener_.reset();
  callers_.remove_if([&](const Caller& caller) {
    return !caller.link || !listener_ || Clock::now() > caller.deadline;
  });
}

void Gate::hear(Caller& caller, std::map<int, Link>& links) const {
  const auto lines = caller.link.receive(longest_greeting);
  if (lines.empty()) return;
  const auto answer = words(lines[0]);
  if (answer.size() != 3 ||
      answer[2] != proof(address_, {"caller", answer[0], caller.nonce, answer[1]})) {
    return caller.link.close();
  }
  caller.link.send_line(proof(address_, {"gate", answer[0], caller.nonce, answer[1]}));
  links[std::stoi(answer[0])] = std::exchange(caller.link, {});
}

}  // namespace yoke::rendezvous
