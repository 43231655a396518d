#include "trainer/exported/arguments.hpp"

#include <ATen/ScalarOps.h>

#include <cmath>

namespace yoke::trainer::exported {
namespace {

struct AsWritten {
  std::span<const c10::IValue> slots;

  c10::IValue operator()(std::monostate /*none*/) const { return {}; }
  c10::IValue operator()(Slot slot) const { return slots[slot.index]; }
  c10::IValue operator()(const auto& literal) const { return literal; }
};

template <class Table>
auto look_up(const Table& table, const c10::IValue& name) {
  const auto found = table.find(name.toStringRef());
  TORCH_CHECK(found != table.end(), "'", name.toStringRef(), "' is not known here");
  return found->second;
}

c10::Scalar as_number(const c10::IValue& value) {
  static const std::map<std::string, double> beyond_json{
      {"inf", INFINITY}, {"-inf", -INFINITY}, {"nan", NAN}};
  return value.isString() ? look_up(beyond_json, value) : value.toScalar();
}

c10::IValue converted(const c10::IValue& value, const c10::TypePtr& type, c10::Device device) {
  static const std::map<std::string, c10::MemoryFormat> formats{
      {"contiguous_format", c10::MemoryFormat::Contiguous},
      {"preserve_format", c10::MemoryFormat::Preserve},
      {"channels_last", c10::MemoryFormat::ChannelsLast},
      {"channels_last_3d", c10::MemoryFormat::ChannelsLast3d}};
  static const std::map<std::string, c10::Layout> layouts{{"strided", c10::kStrided}};
  using enum c10::TypeKind;
  switch (type->kind()) {
    case OptionalType:
      return value.isNone() ? value : converted(value, type->containedType(0), device);
    case TensorType:
      // A wrapped number does not widen the type of the result, as a tensor could.
      return value.isTensor() ? value : at::native::wrapped_scalar_tensor(as_number(value));
    case NumberType:
      return as_number(value);
    case FloatType:
      return as_number(value).toDouble();
    case IntType:
    case SymIntType:
      return value.toInt();
    case BoolType:
    case SymBoolType:
      return as_number(value).toBool();
    case StringType:
      return value.toStringRef();
    case ScalarTypeType:
      return look_up(c10::getStringToDtypeMap(), value);
    case MemoryFormatType:
      return look_up(formats, value);
    case LayoutType:
      return look_up(layouts, value);
    case DeviceObjType:
      return device;
    default:
      TORCH_CHECK(false, "no argument of the type ", type->str(), " can be passed");
  }
}

}  // namespace

c10::IValue boxed(const Argument& argument, const c10::TypePtr& type,
                  std::span<const c10::IValue> slots, c10::Device device) {
  const auto item_as = [&](const Item& item, const c10::TypePtr& wanted) {
    return converted(std::visit(AsWritten{slots}, item), wanted, device);
  };
  if (!argument.is_list) return item_as(argument.items.front(), type);
  const auto list_type = type->cast<c10::OptionalType>() ? type->containedType(0) : type;
  TORCH_CHECK(list_type->cast<c10::ListType>(), "a list was given for a ", type->str());
  const auto element = list_type->containedType(0);
  const bool of_sizes = element->kind() == c10::TypeKind::SymIntType;
  c10::impl::GenericList list(of_sizes ? c10::TypePtr(c10::IntType::get()) : element);
  for (const auto& item : argument.items) list.push_back(item_as(item, element));
  return list;
}

}  // namespace yoke::trainer::exported
