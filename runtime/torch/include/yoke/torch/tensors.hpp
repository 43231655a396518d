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

bool can_store(c10::ScalarType type);
std::string encode_safetensors(const TensorFile& file);

/// Gives tensors on the CPU. Throws std::invalid_argument if the bytes are not a whole safetensors file.
TensorFile decode_safetensors(std::string_view bytes);

/// Collective: rank 0 reads a file for all. If it cannot be used, the job stops with status 2.
TensorFile load_safetensors(World& world, const std::filesystem::path& path);

/// The tensors whose names begin with `prefix`, without it.
NamedTensors with_prefix(const NamedTensors& tensors, const std::string& prefix);

/// A checksum of names and values, whatever their device and layout.
std::string digest(const NamedTensors& tensors);

// Collectives on dense tensors, ordered with the current stream.
void all_reduce(Communicator& communicator, const at::Tensor& tensor, Reduction reduction = Reduction::sum);
void start_sum(Communicator& communicator, const at::Tensor& tensor);
void broadcast(Communicator& communicator, const at::Tensor& tensor, int root = 0);

}  // namespace yoke
