#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

#include <span>

#include "trainer/exported/program.hpp"

namespace yoke::trainer::exported {

/// Returns an argument as the dispatcher wants it for `type`, converting as Python would. Throws
/// c10::Error if it does not fit that type.
c10::IValue boxed(const Argument& argument, const c10::TypePtr& type,
                  std::span<const c10::IValue> slots, c10::Device device);

}  // namespace yoke::trainer::exported
