// An event file is a sequence of TFRecords, each of which holds an Event message from TensorFlow's
// event.proto. The few fields that are needed are encoded here, so that users do not need the
// protobuf compiler.

#include "trainer/report/tensorboard.hpp"

#include <boost/crc.hpp>
#include <fmt/format.h>

#include <bit>
#include <chrono>
#include <cstring>

namespace yoke::trainer {
namespace {

enum WireType { varint, fixed64, length_delimited, fixed32 = 5 };

template <class T>
std::string little_endian_bytes(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint_of(std::uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

std::string protobuf_field(int number, WireType type, std::string_view content) {
  auto bytes = varint_of(number << 3 | type);
  if (type == length_delimited) bytes += varint_of(content.size());
  bytes += content;
  return bytes;
}

/// Returns `bytes` followed by their masked CRC-32C, as TFRecord requires.
std::string with_masked_crc(const std::string& bytes) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + little_endian_bytes(std::rotr<std::uint32_t>(crc.checksum(), 15) + 0xa282ead8U);
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

// The file's name has the time in it, because TensorBoard reads the files in the order of their
// names.
TensorBoard::TensorBoard(const std::filesystem::path& folder, std::int64_t step)
    : path_(folder / fmt::format("events.out.tfevents.{:.3f}.yoke", unix_time())) {
  std::error_code reported_by_flush;
  std::filesystem::create_directories(folder, reported_by_flush);
  file_.open(path_, std::ios::binary);
  constexpr int file_version = 3, session_log = 7, status = 1, start = 1;
  write_event(0, protobuf_field(file_version, length_delimited, "brain.Event:2"));
  write_event(step + 1, protobuf_field(session_log, length_delimited,
                                       protobuf_field(status, varint, varint_of(start))));
  flush();
}

void TensorBoard::write_event(std::int64_t step, const std::string& content) {
  const auto event = protobuf_field(1, fixed64, little_endian_bytes(unix_time())) +
                     protobuf_field(2, varint, varint_of(step)) + content;
  file_ << with_masked_crc(little_endian_bytes<std::uint64_t>(event.size()))
        << with_masked_crc(event);
}

void TensorBoard::add(std::string_view tag, std::int64_t step, double value) {
  constexpr int summary = 5, values = 1, name = 1, simple_value = 2;
  const auto scalar =
      protobuf_field(name, length_delimited, tag) +
      protobuf_field(simple_value, fixed32, little_endian_bytes(static_cast<float>(value)));
  write_event(step, protobuf_field(summary, length_delimited,
                                   protobuf_field(values, length_delimited, scalar)));
}

void TensorBoard::flush() {
  if (!file_.flush()) {
    throw std::runtime_error(
        fmt::format("cannot write {}: {}", path_.string(), std::strerror(errno)));
  }
}

}  // namespace yoke::trainer
