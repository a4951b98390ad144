#include "server/expr/syntax/parser.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "gpuferry/base/text.h"
#include "server/expr/graph/program_error.h"
#include "server/expr/syntax/simple_text.h"

namespace gpuferry::server {
namespace {

constexpr char kOperand[] = "a name, a number or \"(\"";
constexpr char kResult[] = "\";\" and then the result";

// What to write for a token that Python has and programs lack, or that only looks like an operator.
std::string AdviceOn(std::string_view token) {
  if (token == "and" || token == "or" || token == "not" || token == "!") return "; write &, | or ~";
  if (token == "if") return "; write where()";
  if (token == "\"" || token == "'") return "; a string ends on its line and has no backslash";
  const char32_t code = token.empty() ? 0 : FirstCharacter(token).code;
  if (code < 0x80 || IsName(token)) return "";
  return absl::StrFormat(" (U+%04X); operators and spaces are ASCII", uint32_t{code});
}

Place PlaceOf(const Token& token) {
  return {std::to_address(token.text.begin()), token.line, token.column};
}

bool EndsStatement(const Token& token) {
  return token.kind == Token::kEnd || token.kind == Token::kLineBreak || token == ";";
}

bool IsModule(std::string_view name) {
  return name == "linalg" || name == "fft" || name == "random" || name == "add";
}

}  // namespace

Parser::Parser(std::string_view source, bool wants_result)
    : lexer_(source, source.find('\n') != std::string_view::npos && IsSimpleText(source)),
      wants_result_(wants_result) {}

const Statement* Parser::Next() {
  if (token().kind == Token::kEnd && (started_ || !wants_result_)) return nullptr;
  started_ = true;
  depth_ = 0;
  const Token first = token();
  statement_.kind = Statement::kExpression;
  statement_.nodes.clear();
  statement_.targets.clear();
  statement_.numbers.clear();
  statement_.keywords.clear();
  statement_.place = PlaceOf(first);
  statement_.error = absl::OkStatus();
  try {
    ReadStatement();
    const bool lacks_result = wants_result_ && statement_.kind != Statement::kExpression;
    if (!EndsStatement(token()) || (lacks_result && token().kind == Token::kEnd))
      Unexpected(lacks_result ? kResult : "an operator or the end");
    ReadSeparator();
    if (lacks_result && token().kind == Token::kEnd) Unexpected(kOperand);
  } catch (const ProgramError& error) {
    statement_.error = error.status;
    lexer_.SkipStatement(first);
    ReadSeparator();
  }
  statement_.is_last = token().kind == Token::kEnd;
  return &statement_;
}

void Parser::ReadSeparator() {
  Accept(";");
  if (token().kind == Token::kLineBreak) lexer_.Advance();
}

void Parser::ReadStatement() {
  // No word is reserved, so "del" may also be a name.
  if (token() == "del" && lexer_.Peek().kind == Token::kName) {
    statement_.kind = Statement::kDelete;
    lexer_.Advance();
    do {
      if (token().kind != Token::kName) Unexpected("a name");
      Add(Take(SyntaxNode::kName));
      statement_.targets.push_back(statement_.root());
    } while (Accept(",") && !EndsStatement(token()));
    return;
  }
  ReadItems(&Parser::ReadExpression);
  if (token().IsAugmented()) {
    const SyntaxNode& target = statement_.nodes.back();
    if (target.kind == SyntaxNode::kTuple || target.kind == SyntaxNode::kList)
      Fail(target.place, absl::StrCat(token().text, " takes one target"));
    statement_.kind = Statement::kAugmented;
    statement_.op = token().text.substr(0, token().text.size() - 1);
    return AddTarget();
  }
  while (token() == "=") {
    statement_.kind = Statement::kAssignment;
    AddTarget();
  }
}

// What has just been read is a target. This goes on to read what follows its sign.
void Parser::AddTarget() {
  CheckTarget(statement_.root());
  statement_.targets.push_back(statement_.root());
  statement_.place = PlaceOf(token());
  lexer_.Advance();
  ReadItems(&Parser::ReadExpression);
}

void Parser::CheckTarget(uint32_t root) {
  const SyntaxNode& node = statement_.nodes[root];
  if (node.kind == SyntaxNode::kTuple || node.kind == SyntaxNode::kList) {
    for (const uint32_t child : statement_.ChildrenOf(root)) CheckTarget(child);
  } else if (node.kind != SyntaxNode::kSubscript &&
             (node.kind != SyntaxNode::kName || node.of_numpy)) {
    Fail(node.place, "only a name or x[index] can be assigned to");
  }
}

void Parser::ReadItems(void (Parser::*read_item)()) {
  SyntaxNode tuple = Here(SyntaxNode::kTuple);
  (this->*read_item)();
  if (token() != ",") return;
  for (tuple.children = 1; Accept(","); ++tuple.children) {
    if (EndsStatement(token()) || token() == "=" || token() == ")" || token() == "]") break;
    (this->*read_item)();
  }
  Add(tuple);
}

void Parser::ReadOperators(Precedence least) {
  if (++depth_ > kMaxNesting)
    Fail(PlaceOf(token()), absl::StrCat("the expression nests deeper than ", kMaxNesting));
  const uint32_t first = statement_.nodes.size();
  ReadOperand();
  for (bool compared = false; token().precedence >= least;) {
    const Precedence precedence = token().precedence;
    if (precedence == Precedence::kComparison && std::exchange(compared, true))
      Fail(PlaceOf(token()), "comparisons do not chain; write (a < b) & (b < c)");
    SyntaxNode node = Take(SyntaxNode::kOperator);
    node.first = first;
    node.children = 2;
    ReadOperators(precedence == Precedence::kPower
                      ? Precedence::kUnary
                      : static_cast<Precedence>(static_cast<int>(precedence) + 1));
    Add(node);
  }
  --depth_;
}

void Parser::ReadOperand() {
  if (token() == "-" || token() == "+" || token() == "~") {
    SyntaxNode node = Take(SyntaxNode::kOperator);
    node.children = 1;
    ReadOperators(Precedence::kUnary);
    return Add(node);
  }
  const uint32_t first = statement_.nodes.size();
  ReadAtom();
  while (token() == "[" || token() == ".") {
    SyntaxNode node = Take(SyntaxNode::kSubscript);
    if (node.text == "[") {
      ReadItems(&Parser::ReadIndex);
      Expect("]", "\",\" or \"]\"");
    } else {
      if (token().kind != Token::kName) Unexpected("a name");
      node = Take(SyntaxNode::kAttribute);
      if (token() == "(") node.kind = SyntaxNode::kMethod;
    }
    node.first = first;
    node.children = node.kind == SyntaxNode::kSubscript ? 2 : 1;
    node.kind == SyntaxNode::kMethod ? ReadArguments(node) : Add(node);
  }
}

void Parser::ReadAtom() {
  if (token().kind == Token::kName && (token() != "not" || lexer_.Peek() == "="))
    return ReadNameOrCall();
  if (token() == "(" || token() == "[") return ReadBrackets();
  if (token() == "...") return Add(Take(SyntaxNode::kEllipsis));
  if (token().kind == Token::kString) {
    SyntaxNode node = Take(SyntaxNode::kString);
    node.text = node.text.substr(1, node.text.size() - 2);
    return Add(node);
  }
  if (token().kind != Token::kNumber) Unexpected(kOperand);
  SyntaxNode node = Take(SyntaxNode::kNumber);
  const std::optional<Value> number = ParseNumber(node.text);
  if (!number) Fail(node.place, absl::StrCat(Quote(node.text), " is not a number"));
  node.item = statement_.numbers.size();
  statement_.numbers.push_back(*number);
  Add(node);
}

void Parser::ReadNameOrCall() {
  SyntaxNode node = Take(SyntaxNode::kName);
  const auto has_member = [&] { return token() == "." && lexer_.Peek().kind == Token::kName; };
  if ((node.text == "np" || node.text == "numpy") && has_member()) {
    lexer_.Advance();
    node = Take(SyntaxNode::kName);
    node.of_numpy = true;
  }
  if (IsModule(node.text) && has_member() && lexer_.Peek(2) == "(") {
    lexer_.Advance();
    node.module = std::exchange(node.text, token().text);
    lexer_.Advance();
  }
  if (token() != "(") return Add(node);
  node.kind = SyntaxNode::kCall;
  ReadArguments(node);
}

void Parser::ReadBrackets() {
  const bool is_list = token() == "[";
  const std::string_view closing = is_list ? "]" : ")";
  SyntaxNode node = Take(is_list ? SyntaxNode::kList : SyntaxNode::kTuple);
  bool has_comma = false;
  while (token() != closing) {
    ReadExpression();
    ++node.children;
    if (!Accept(",")) break;
    has_comma = true;
  }
  Expect(closing, is_list ? "\",\" or \"]\"" : "\")\"");
  if (is_list || has_comma || node.children == 0) Add(node);
}

void Parser::ReadArguments(SyntaxNode call) {
  absl::InlinedVector<std::string_view, 4> keywords;
  lexer_.Advance();
  while (token() != ")") {
    if (token().kind == Token::kName && lexer_.Peek() == "=") {
      keywords.push_back(token().text);
      lexer_.Advance();
      lexer_.Advance();
    } else if (!keywords.empty()) {
      Unexpected("a keyword argument");
    }
    ReadExpression();
    ++call.children;
    if (!Accept(",")) break;
  }
  Expect(")", "\",\" or \")\"");
  call.item = statement_.keywords.size();
  call.keywords = keywords.size();
  statement_.keywords.insert(statement_.keywords.end(), keywords.begin(), keywords.end());
  Add(call);
}

void Parser::ReadIndex() {
  SyntaxNode slice = Here(SyntaxNode::kSlice);
  slice.children = 3;
  token() == ":" ? Add(Here(SyntaxNode::kOmitted)) : ReadExpression();
  if (token() != ":") return;
  for (int bound = 1; bound < 3; ++bound) {
    const bool given = Accept(":") && token() != ":" && token() != "," && token() != "]";
    given ? ReadExpression() : Add(Here(SyntaxNode::kOmitted));
  }
  Add(slice);
}

bool Parser::Accept(std::string_view text) {
  if (token() != text) return false;
  lexer_.Advance();
  return true;
}

void Parser::Expect(std::string_view text, const char* wanted) {
  if (!Accept(text)) Unexpected(wanted);
}

SyntaxNode Parser::Here(SyntaxNode::Kind kind) const {
  return {.kind = kind,
          .text = token().text,
          .place = PlaceOf(token()),
          .first = static_cast<uint32_t>(statement_.nodes.size())};
}

SyntaxNode Parser::Take(SyntaxNode::Kind kind) {
  const SyntaxNode node = Here(kind);
  lexer_.Advance();
  return node;
}

void Parser::Add(const SyntaxNode& node) {
  if (statement_.nodes.size() == kMaxSyntaxNodes) {
    Fail(node.place, absl::StrCat("a statement has up to ", kMaxSyntaxNodes,
                                  " numbers, names and operators; pass data as an operand"));
  }
  statement_.nodes.push_back(node);
}

void Parser::Fail(const Place& place, const std::string& message) {
  statement_.place = place;
  Throw(ErrorKind::kSyntax, message);
}

void Parser::Unexpected(const char* wanted) {
  const std::string found = token().kind == Token::kEnd         ? "the end"
                            : token().kind == Token::kLineBreak ? "the end of the line"
                                                                : Quote(token().text);
  Fail(PlaceOf(token()),
       absl::StrCat("expected ", wanted, ", not ", found, AdviceOn(token().text)));
}

}  // namespace gpuferry::server
