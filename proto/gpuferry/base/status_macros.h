#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define GF_RETURN_IF_ERROR(expr)                                            \
  do {                                                                      \
    if (absl::Status gf_status = (expr); !gf_status.ok()) return gf_status; \
  } while (false)

// Usage: GF_ASSIGN_OR_RETURN(Type name, FunctionReturningStatusOr());
#define GF_ASSIGN_OR_RETURN(lhs, expr) GF_ASSIGN_IMPL(GF_CONCAT(gf_result_, __LINE__), lhs, expr)

// NOLINTBEGIN(bugprone-macro-parentheses): `lhs` and `result` are declarations.
#define GF_ASSIGN_IMPL(result, lhs, expr)   \
  auto result = (expr);                     \
  if (!result.ok()) return result.status(); \
  lhs = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define GF_CONCAT(a, b) GF_CONCAT_IMPL(a, b)
#define GF_CONCAT_IMPL(a, b) a##b
