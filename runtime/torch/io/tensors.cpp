#include "yoke/torch/tensors.hpp"

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <system_error>

#include "base/checksum.hpp"
#include "base/text.hpp"
#include "runtime/torch/device/cuda_support.hpp"
#include "runtime/torch/io/safetensors_header.hpp"

namespace yoke {
namespace {

const std::map<std::string, c10::ScalarType> stored_types{
    {"F64", c10::kDouble}, {"F32", c10::kFloat}, {"F16", c10::kHalf},  {"BF16", c10::kBFloat16},
    {"I64", c10::kLong},   {"I32", c10::kInt},   {"I16", c10::kShort}, {"I8", c10::kChar},
    {"U8", c10::kByte},    {"BOOL", c10::kBool}};

Buffer buffer_of(const at::Tensor& tensor) {
  static const std::map<c10::ScalarType, DataType> types{{c10::kByte, DataType::uint8},
                                                         {c10::kLong, DataType::int64},
                                                         {c10::kBFloat16, DataType::bfloat16},
                                                         {c10::kFloat, DataType::float32},
                                                         {c10::kDouble, DataType::float64}};
  TORCH_CHECK(tensor.is_non_overlapping_and_dense() && types.contains(tensor.scalar_type()),
              "cannot reduce a ", tensor.toString(), " with strides ", tensor.strides());
  return {tensor.data_ptr(), static_cast<std::size_t>(tensor.numel()),
          types.at(tensor.scalar_type())};
}

Stream stream_of(const at::Tensor& tensor) {
  return tensor.is_cuda() ? cuda_support().current_stream(tensor.get_device()) : nullptr;
}

}  // namespace

bool can_store(c10::ScalarType type) {
  return std::ranges::any_of(stored_types,
                             [&](const auto& stored) { return stored.second == type; });
}

std::string encode_safetensors(const TensorFile& file) {
  files::Contents contents{{}, file.metadata};
  std::vector<at::Tensor> copies;
  for (const auto& [name, tensor] : file.tensors) {
    const auto& plain = copies.emplace_back(tensor.detach().cpu().contiguous());
    const auto type = std::find_if(stored_types.begin(), stored_types.end(),
                                   [&](auto& t) { return t.second == plain.scalar_type(); });
    TORCH_CHECK(type != stored_types.end(), "cannot store ", name, ", which is a ",
                plain.toString());
    contents.tensors.push_back({name,
                                type->first,
                                plain.sizes().vec(),
                                {static_cast<const char*>(plain.data_ptr()), plain.nbytes()}});
  }
  return files::format_safetensors(std::move(contents));
}

TensorFile decode_safetensors(std::string_view bytes) {
  auto contents = files::parse_safetensors(bytes);
  TensorFile file{{}, std::move(contents.metadata)};
  for (const auto& entry : contents.tensors) {
    auto& tensor = file.tensors[entry.name];
    tensor = at::empty(entry.shape, stored_types.at(entry.type));
    if (!entry.bytes.empty()) {
      std::memcpy(tensor.data_ptr(), entry.bytes.data(), entry.bytes.size());
    }
  }
  return file;
}

TensorFile load_safetensors(World& world, const std::filesystem::path& path) {
  const auto with_path_in_errors = [&](const std::function<void()>& work) {
    world.together([&] {
      try {
        work();
      } catch (const std::invalid_argument& error) {
        throw std::invalid_argument(
            fmt::format("cannot read the weights in {}: {}", path.string(), error.what()));
      }
    });
  };
  std::optional<std::string> content;
  with_path_in_errors([&] {
    if (world.rank() != 0) return;
    content = read_file(path);
    if (content) return;
    if (errno != EIO && errno != ESTALE) throw std::invalid_argument(std::strerror(errno));
    throw std::system_error(errno, std::generic_category(), "cannot read " + path.string());
  });
  const auto bytes = world.broadcast(std::move(content).value_or(""));
  TensorFile file;
  with_path_in_errors([&] { file = decode_safetensors(bytes); });
  return file;
}

NamedTensors with_prefix(const NamedTensors& tensors, const std::string& prefix) {
  NamedTensors found;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = tensor;
  }
  return found;
}

std::string digest(const NamedTensors& tensors) {
  std::string checksums;
  for (const auto& [name, tensor] : tensors) {
    const auto plain = tensor.detach().cpu().contiguous();
    checksums += name + checksum({static_cast<const char*>(plain.data_ptr()), plain.nbytes()});
  }
  return checksum(checksums);
}

void all_reduce(Communicator& communicator, const at::Tensor& tensor, Reduction reduction) {
  communicator.all_reduce(buffer_of(tensor), reduction, stream_of(tensor));
}

void start_sum(Communicator& communicator, const at::Tensor& tensor) {
  communicator.start_sum(buffer_of(tensor), stream_of(tensor));
}

void broadcast(Communicator& communicator, const at::Tensor& tensor, int root) {
  TORCH_CHECK(tensor.is_non_overlapping_and_dense(), "cannot broadcast a tensor with strides ",
              tensor.strides());
  communicator.broadcast(tensor.data_ptr(), tensor.nbytes(), root, stream_of(tensor));
}

}  // namespace yoke
