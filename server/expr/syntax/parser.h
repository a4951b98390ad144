#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "server/expr/syntax/lexer.h"
#include "server/expr/syntax/statement.h"

namespace gpuferry::server {

inline constexpr int kMaxNesting = 64;
// The numbers, names and operators of one statement.
inline constexpr size_t kMaxSyntaxNodes = 1 << 18;

// Reads one statement at a time, and goes on after one that has an error.
class Parser {
 public:
  // With `wants_result`, the last statement has to be an expression.
  Parser(std::string_view source, bool wants_result);

  // Null at the end. It is valid until the next call.
  const Statement* Next();

 private:
  void ReadStatement();
  void ReadSeparator();
  void AddTarget();
  void CheckTarget(uint32_t root);
  // One item, or a tuple of them without brackets.
  void ReadItems(void (Parser::*read_item)());
  void ReadExpression() { ReadOperators(Precedence::kComparison); }
  // Takes operators that bind at least as tightly as `least`.
  void ReadOperators(Precedence least);
  void ReadOperand();
  void ReadAtom();
  void ReadNameOrCall();
  void ReadBrackets();
  void ReadArguments(SyntaxNode call);
  void ReadIndex();

  const Token& token() const { return lexer_.token(); }
  bool Accept(std::string_view text);
  void Expect(std::string_view text, const char* wanted);
  // A node for this token, whose subtree starts with the next node.
  SyntaxNode Here(SyntaxNode::Kind kind) const;
  SyntaxNode Take(SyntaxNode::Kind kind);
  void Add(const SyntaxNode& node);
  [[noreturn]] void Fail(const Place& place, const std::string& message);
  [[noreturn]] void Unexpected(const char* wanted);

  Lexer lexer_;
  const bool wants_result_;
  bool started_ = false;
  int depth_ = 0;
  Statement statement_;
};

}  // namespace gpuferry::server
