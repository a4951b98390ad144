#include "server/rpc/handlers/compute/number_lists.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"

#include "gpuferry/number.h"

namespace gpuferry::server {
namespace {

// The type of the list that takes `dtype`.
Dtype ListType(Dtype dtype) {
  if (IsFloat(dtype)) return dtype == Dtype::kFloat64 ? dtype : Dtype::kFloat32;
  const char kind = Traits(dtype).kind;
  return kind == 'i' ? Dtype::kInt64 : kind == 'u' ? Dtype::kUint64 : dtype;
}

template <typename T>
absl::StatusOr<Elements> Read(const google::protobuf::RepeatedField<T>& values,
                              std::optional<Dtype> named) {
  const Dtype dtype = named.value_or(DtypeOf<T>());
  if (ListType(dtype) != DtypeOf<T>()) {
    return absl::InvalidArgumentError(
        absl::StrCat("its values are ", NameOf(DtypeOf<T>()), " but its dtype is ", NameOf(dtype)));
  }
  if (dtype == DtypeOf<T>())
    return Elements{dtype,
                    {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
  Elements elements = {dtype};
  for (const T value : values) {
    const Number number = IsFloat(dtype) ? Number::Rounded(dtype, static_cast<double>(value))
                                         : Number::Exactly(dtype, static_cast<int64_t>(value));
    if (!IsFloat(dtype) && number.AsInteger() != static_cast<int64_t>(value))
      return absl::InvalidArgumentError(absl::StrCat(+value, " does not fit ", NameOf(dtype)));
    elements.bytes.append(reinterpret_cast<const char*>(number.bytes().data()), SizeOf(dtype));
  }
  return elements;
}

template <typename T>
void Append(Dtype dtype, std::span<const std::byte> elements,
            google::protobuf::RepeatedField<T>& values) {
  const int before = values.size();
  const size_t size = SizeOf(dtype);
  values.resize(before + static_cast<int>(elements.size() / size));
  T* next = values.mutable_data() + before;
  if (size == sizeof(T) && dtype != Dtype::kBool) {
    std::memcpy(next, elements.data(), elements.size());
    return;
  }
  for (size_t at = 0; at < elements.size(); at += size) {
    const Number number = Number::Read(dtype, &elements[at]);
    *next++ =
        IsFloat(dtype) ? static_cast<T>(number.AsDouble()) : static_cast<T>(number.AsInteger());
  }
}

}  // namespace

int CountLists(const v1::Operand& operand) {
  return !operand.floats().empty() + !operand.doubles().empty() + !operand.ints().empty() +
         !operand.uints().empty() + !operand.bools().empty();
}

absl::StatusOr<Elements> ReadList(const v1::Operand& operand, std::optional<Dtype> named) {
  if (!operand.floats().empty()) return Read(operand.floats(), named);
  if (!operand.doubles().empty()) return Read(operand.doubles(), named);
  if (!operand.ints().empty()) return Read(operand.ints(), named);
  if (!operand.uints().empty()) return Read(operand.uints(), named);
  return Read(operand.bools(), named);
}

void AppendToList(Dtype dtype, std::span<const std::byte> elements, v1::Operand& operand) {
  const Dtype list = ListType(dtype);
  if (list == Dtype::kFloat32) Append(dtype, elements, *operand.mutable_floats());
  if (list == Dtype::kFloat64) Append(dtype, elements, *operand.mutable_doubles());
  if (list == Dtype::kInt64) Append(dtype, elements, *operand.mutable_ints());
  if (list == Dtype::kUint64) Append(dtype, elements, *operand.mutable_uints());
  if (list == Dtype::kBool) Append(dtype, elements, *operand.mutable_bools());
}

size_t ListBytesPerElement(Dtype dtype) {
  constexpr size_t kLongestVarint = 10;
  const Dtype list = ListType(dtype);
  return list == Dtype::kInt64 || list == Dtype::kUint64 ? kLongestVarint : SizeOf(list);
}

}  // namespace gpuferry::server
