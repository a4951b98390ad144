#pragma once

// Objects as arrays and numbers. These throw ProgramError.

#include <cstddef>
#include <optional>
#include <string>

#include "server/expr/functions/formulas.h"
#include "server/expr/trace/object.h"

namespace gpuferry::server {

// "a tuple", "an array of float32 (3,)".
std::string Describe(const Object& object);

// As numpy.asarray.
Array ToArray(Graph& graph, const Object& object, std::optional<Dtype> dtype = {});
// A number stays a constant.
Term ToTerm(Graph& graph, const Object& object);
// A 0-d result is marked as NumPy's scalar.
Object ToObject(const Term& result);

// A number, or the element of a 0-d array, for which it waits. Nothing for anything else.
std::optional<Value> ToNumber(const Object& object);
// Likewise, if it is an integer or a bool.
std::optional<Integer> ToInteger(const Object& object);

// A sequence's items, or the rows of an array.
std::vector<Object> ToItems(const Object& object);

}  // namespace gpuferry::server
