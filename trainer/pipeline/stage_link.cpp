// A message is a JSON header, which describes the values, and one buffer with all their elements.

#include "trainer/pipeline/stage_link.hpp"

#include <ATen/ExpandUtils.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <nlohmann/json.hpp>

#include "runtime/bootstrap/groups.hpp"
#include "runtime/torch/step/exchange.hpp"

namespace yoke::trainer::pipeline {
namespace {

using Header = nlohmann::json;

constexpr std::int64_t tensor_alignment = 64;

/// Describes a value. A tensor gets its place at `bytes`, which is moved past it.
Header describe_value(const c10::IValue& value, std::int64_t& bytes) {
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isBool()) return value.toBool();
  if (value.isNone() || !value.toTensor().defined()) return nullptr;
  const auto& tensor = value.toTensor();
  // Its memory format is kept, but not any gaps or overlaps.
  const auto strides = tensor.is_non_overlapping_and_dense()
                           ? tensor.strides().vec()
                           : at::infer_dense_strides(tensor.sizes(), tensor.strides());
  const auto offset = bytes;
  const auto size = static_cast<std::int64_t>(tensor.nbytes());
  bytes += (size + tensor_alignment - 1) / tensor_alignment * tensor_alignment;
  return {{"type", static_cast<int>(tensor.scalar_type())},
          {"sizes", tensor.sizes().vec()},
          {"strides", strides},
          {"offset", offset},
          {"gradient", tensor.requires_grad()}};
}

at::Tensor place_in(const at::Tensor& buffer, const Header& entry) {
  const auto elements = buffer.slice(0, entry.at("offset").get<std::int64_t>())
                            .view(static_cast<c10::ScalarType>(entry.at("type").get<int>()));
  return elements.as_strided(entry.at("sizes").get<std::vector<std::int64_t>>(),
                             entry.at("strides").get<std::vector<std::int64_t>>());
}

c10::IValue value_in(const at::Tensor& buffer, const Header& entry) {
  if (entry.is_null()) return {};
  if (entry.is_boolean()) return entry.get<bool>();
  if (entry.is_number_integer()) return entry.get<std::int64_t>();
  if (entry.is_number()) return entry.get<double>();
  return place_in(buffer, entry).variable_data().requires_grad_(entry.at("gradient").get<bool>());
}

}  // namespace

Values StageLink::exchange(const Values* out, bool receives) {
  const auto bytes_on_device = at::TensorOptions(at::kByte).device(device_);
  std::string text;
  at::Tensor sent;
  if (out != nullptr) {
    const at::NoGradGuard no_grad;
    std::int64_t bytes = 0;
    auto entries = Header::array();
    for (const auto& value : *out) entries.push_back(describe_value(value, bytes));
    sent = at::empty({bytes}, bytes_on_device);
    for (std::size_t i = 0; i < out->size(); ++i) {
      if (entries[i].is_object()) place_in(sent, entries[i]).copy_((*out)[i].toTensor());
    }
    text = Header{{"bytes", bytes}, {"values", entries}}.dump();
  }
  text = comm::exchange_text(bootstrap::host_group(world_), peer_, std::move(text), receives);
  const auto header = receives ? Header::parse(text) : Header{{"bytes", 0}, {"values", {}}};
  const auto received = at::empty({header.at("bytes").get<std::int64_t>()}, bytes_on_device);
  step::exchange(bootstrap::device_group(world_), peer_, sent, received);
  Values values;
  for (const auto& entry : header.at("values")) values.push_back(value_in(received, entry));
  return values;
}

}  // namespace yoke::trainer::pipeline
