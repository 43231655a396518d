#include "runtime/torch/io/safetensors_header.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cstring>

namespace yoke::files {
namespace {

using nlohmann::json;
static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr std::uint64_t max_header_bytes = 100'000'000;  // the format's own limit
const std::map<std::string, std::uint64_t> element_bytes{
    {"F64", 8},  {"I64", 8}, {"F32", 4}, {"I32", 4}, {"F16", 2},
    {"BF16", 2}, {"I16", 2}, {"I8", 1},  {"U8", 1},  {"BOOL", 1}};

std::uint64_t parse_size(const json& value) {
  if (!value.is_number_unsigned()) {
    throw std::invalid_argument("its header has a size that is not a whole number");
  }
  return value;
}

TensorEntry parse_entry(const std::string& name, const json& entry, std::string_view data) {
  TensorEntry tensor{name, entry.at("dtype"), {}, {}};
  if (!element_bytes.contains(tensor.type)) {
    throw std::invalid_argument(fmt::format("{} has the unsupported type {}", name, tensor.type));
  }
  const auto begin = parse_size(entry.at("data_offsets").at(0));
  const auto end = parse_size(entry.at("data_offsets").at(1));
  if (begin > end || end > data.size()) {
    throw std::invalid_argument(
        fmt::format("it is cut short: {} ends at byte {} of {}", name, end, data.size()));
  }
  auto bytes = element_bytes.at(tensor.type);
  bool valid = entry.at("shape").is_array() && entry.at("shape").size() <= 16;
  for (const auto& extent : entry.at("shape")) {
    valid = valid && parse_size(extent) < 1ULL << 40 &&
            !__builtin_mul_overflow(bytes, parse_size(extent), &bytes);
    if (valid) tensor.shape.push_back(extent);
  }
  if (!valid || bytes != end - begin) {
    throw std::invalid_argument(fmt::format("the shape of {} does not match its bytes", name));
  }
  tensor.bytes = data.substr(begin, bytes);
  return tensor;
}

}  // namespace

Contents parse_safetensors(std::string_view file) {
  std::uint64_t length = 0;
  if (file.size() > sizeof length) std::memcpy(&length, file.data(), sizeof length);
  if (length == 0 || file[sizeof length] != '{' || length > max_header_bytes) {
    if (file.starts_with("PK")) {
      throw std::invalid_argument(
          "it is a PyTorch archive; convert it with safetensors.torch.save_file");
    }
    throw std::invalid_argument("it is not a safetensors file");
  }
  if (length > file.size() - sizeof length) {
    throw std::invalid_argument("it is cut short in its header");
  }
  const auto data = file.substr(sizeof length + length);
  Contents contents;
  try {
    const auto limit_depth = [](int depth, json::parse_event_t, json&) {
      if (depth > 4) throw std::invalid_argument("its header is nested too deeply");
      return true;
    };
    const auto header = json::parse(file.substr(sizeof length, length), limit_depth);
    std::uint64_t claimed = 0;
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") {
        if (!entry.is_null()) entry.get_to(contents.metadata);
        continue;
      }
      claimed += contents.tensors.emplace_back(parse_entry(name, entry, data)).bytes.size();
      if (claimed > data.size()) throw std::invalid_argument("its tensors overlap");
    }
  } catch (const json::exception& error) {
    throw std::invalid_argument(fmt::format("its header is damaged ({})", error.what()));
  }
  return contents;
}

std::string format_safetensors(Contents contents) {
  // The widest types come first, so that every tensor is aligned.
  std::stable_sort(contents.tensors.begin(), contents.tensors.end(),
                   [](const auto& a, const auto& b) {
                     return element_bytes.at(a.type) > element_bytes.at(b.type);
                   });
  auto header = json::object();
  if (!contents.metadata.empty()) header["__metadata__"] = contents.metadata;
  std::size_t offset = 0;
  for (const auto& tensor : contents.tensors) {
    header[tensor.name] = {{"dtype", tensor.type},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  auto text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  file.reserve(sizeof length + length + offset);
  file += text;
  for (const auto& tensor : contents.tensors) file += tensor.bytes;
  return file;
}

}  // namespace yoke::files
