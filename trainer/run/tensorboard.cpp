// An event file is a row of TFRecords, each of which holds an Event message of TensorFlow's event.proto. So few of its
// fields are needed that they are encoded here, which spares users the protobuf compiler.

#include "trainer/run/tensorboard.hpp"

#include <boost/crc.hpp>
#include <fmt/format.h>

#include <bit>
#include <chrono>
#include <cstring>

namespace yoke::trainer {
namespace {

enum WireType { varint, eight_bytes, counted, four_bytes = 5 };

template <class T>
std::string bytes_of(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint_of(std::uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

std::string field(int number, WireType type, std::string_view content) {
  return (varint_of(number << 3 | type) + (type == counted ? varint_of(content.size()) : "")).append(content);
}

/// With its masked CRC-32C.
std::string checked(const std::string& bytes) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + bytes_of(std::rotr<std::uint32_t>(crc.checksum(), 15) + 0xa282ead8U);
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

// TensorBoard reads the files in the order of their names.
TensorBoard::TensorBoard(const std::filesystem::path& folder, std::int64_t step)
    : path_(folder / fmt::format("events.out.tfevents.{:.3f}.yoke", unix_time())) {
  std::error_code found_by_flush;
  std::filesystem::create_directories(folder, found_by_flush);
  file_.open(path_, std::ios::binary);
  constexpr int file_version = 3, session_log = 7, status = 1, start = 1;
  write_event(0, field(file_version, counted, "brain.Event:2"));
  write_event(step + 1, field(session_log, counted, field(status, varint, varint_of(start))));
  flush();
}

void TensorBoard::write_event(std::int64_t step, const std::string& content) {
  const auto event = field(1, eight_bytes, bytes_of(unix_time())) + field(2, varint, varint_of(step)) + content;
  file_ << checked(bytes_of<std::uint64_t>(event.size())) << checked(event);
}

void TensorBoard::add(std::string_view tag, std::int64_t step, double value) {
  constexpr int summary = 5, values = 1, name = 1, simple_value = 2;
  const auto scalar = field(name, counted, tag) + field(simple_value, four_bytes, bytes_of(static_cast<float>(value)));
  write_event(step, field(summary, counted, field(values, counted, scalar)));
}

void TensorBoard::flush() {
  if (!file_.flush())
    throw std::runtime_error(fmt::format("cannot write {}: {}", path_.string(), std::strerror(errno)));
}

}  // namespace yoke::trainer
