#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <string>

#include "yoke/world.hpp"

namespace yoke {

using NamedTensors = std::map<std::string, at::Tensor>;

/// What a safetensors file holds.
struct TensorFile {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata;
};

/// Returns whether encode_safetensors() accepts tensors of this type.
bool can_store(c10::ScalarType type);
std::string encode_safetensors(const TensorFile& file);

/// Returns tensors on the CPU. Throws std::invalid_argument if the bytes are not a complete
/// safetensors file.
TensorFile decode_safetensors(std::string_view bytes);

/// Collective. Rank 0 reads the file and broadcasts it. If it cannot be used, the job stops with
/// status 2.
TensorFile load_safetensors(World& world, const std::filesystem::path& path);

/// Returns the tensors whose names begin with `prefix`, with the prefix removed.
NamedTensors with_prefix(const NamedTensors& tensors, const std::string& prefix);

/// Returns a checksum of the names and values, which does not depend on device or memory layout.
std::string digest(const NamedTensors& tensors);

// These collectives take dense tensors, and are ordered with the current stream. start_sum() is an
// asynchronous all-reduce; see Communicator::start_sum().
void all_reduce(Communicator& communicator, const at::Tensor& tensor,
                Reduction reduction = Reduction::sum);
void start_sum(Communicator& communicator, const at::Tensor& tensor);
void broadcast(Communicator& communicator, const at::Tensor& tensor, int root = 0);

}  // namespace yoke
