#include "server/expr/trace/tracer.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/expr/functions/indexing.h"
#include "server/expr/syntax/parser.h"
#include "server/expr/trace/calls.h"
#include "server/expr/trace/conversion.h"
#include "server/expr/trace/registry.h"

namespace gpuferry::server {
namespace {

// Within a statement, the runtime gets a turn after this many steps.
constexpr size_t kStepsPerPace = 128;

// The child of a call that it writes to, if any.
std::optional<size_t> WrittenArgument(const Statement& statement, const SyntaxNode& call) {
  const auto keywords = statement.KeywordsOf(call);
  if (const auto out = std::ranges::find(keywords, "out"); out != keywords.end())
    return call.children - (keywords.end() - out);
  constexpr std::array<std::string_view, 6> kWriters = {"at",  "copyto",         "fill",
                                                        "put", "put_along_axis", "putmask"};
  const bool is_method = call.kind == SyntaxNode::kMethod;
  if (call.children > 0 &&
      (std::ranges::count(kWriters, call.text) > 0 || (is_method && call.text == "sort")))
    return 0;
  return is_method && call.text == "shuffle" && call.children > 1 ? std::optional(1) : std::nullopt;
}

// Runs statements on a stack of objects.
class Machine {
 public:
  Machine(Graph& graph, Names& names) : graph_(graph), names_(names) {}
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine() { graph_.loss = absl::OkStatus(); }

  // The session may be resumed, and must not then have stale values.
  void Stop(const absl::Status& why) {
    if (why.ok() || !stopped_.ok()) return;
    stopped_ = why;
    graph_.loss = absl::AbortedError(absl::StrCat("its result was lost: ", why.message()));
  }
  const absl::Status& stopped() const { return stopped_; }

  // Gives the value of an expression, and None for any other statement.
  absl::StatusOr<Object> Run(const Statement& statement, uint64_t number, uint32_t label = 0) {
    // Work that started just before a `del` would store what is about to die.
    if (statement.kind != Statement::kDelete) Stop(graph_.runtime().Pace(true));
    statement_ = &statement;
    graph_.position = {.statement = number, .label = label};
    items_ = 0;
    try {
      MoveTo(statement.place);
      return Execute();
    } catch (const ProgramError& error) {
      stack_.clear();
      absl::Status status = At(graph_.position, error.status);
      PoisonTargets(status);
      return status;
    }
  }

 private:
  // A name's object is copied only if that is needed.
  struct Entry {
    const Object& get() const { return borrowed ? *borrowed : owned; }

    const Object* borrowed = nullptr;
    Object owned;
  };

  const SyntaxNode& NodeAt(uint32_t index) const { return statement_->nodes[index]; }
  void MoveTo(const Place& place) {
    graph_.position.line = place.line;
    graph_.position.column = place.column;
  }

  Object Execute() {
    const Statement& statement = *statement_;
    if (!statement.error.ok()) throw ProgramError(statement.error);
    if (statement.kind == Statement::kDelete) {
      Delete();
    } else if (statement.kind == Statement::kAugmented) {
      Augment(statement.targets[0]);
    } else {
      Object value = Evaluate(statement.root());
      if (statement.targets.empty()) return value;
      for (const uint32_t target : std::span(statement.targets).first(statement.targets.size() - 1))
        Store(target, Counted(value));
      Store(statement.targets.back(), std::move(value));
    }
    return None();
  }

  Object Evaluate(uint32_t root) {
    for (uint32_t index = NodeAt(root).first; index <= root; ++index) Step(NodeAt(index));
    Object value = Take(stack_.back());
    stack_.pop_back();
    return value;
  }

  void Step(const SyntaxNode& node) {
    MoveTo(node.place);
    CountStep();
    if (node.kind == SyntaxNode::kName) {
      stack_.push_back({.borrowed = &LookUp(node)});
      return;
    }
    Object result = Compute(node, std::span(stack_).last(node.children));
    stack_.resize(stack_.size() - node.children);
    stack_.push_back({.owned = Counted(std::move(result))});
  }

  void CountStep() {
    if (++steps_ % kStepsPerPace == 0) Stop(graph_.runtime().Pace(false));
  }

  Object Compute(const SyntaxNode& node, std::span<Entry> args) {
    switch (node.kind) {
      case SyntaxNode::kNumber:
        return statement_->numbers[node.item];
      case SyntaxNode::kString:
        return std::string(node.text);
      case SyntaxNode::kEllipsis:
        return Ellipsis();
      case SyntaxNode::kOperator:
        return ApplyOperator(graph_, node.text, args[0].get(),
                             args.size() == 2 ? &args[1].get() : nullptr);
      case SyntaxNode::kTuple:
      case SyntaxNode::kList:
        return Sequence{TakeAll(args), node.kind == SyntaxNode::kList};
      case SyntaxNode::kSlice:
        return MakeSlice(args[0].get(), args[1].get(), args[2].get());
      case SyntaxNode::kSubscript:
        return GetItem(graph_, args[0].get(), args[1].get());
      case SyntaxNode::kAttribute:
        return GetAttribute(graph_, args[0].get(), node.text);
      case SyntaxNode::kCall:
      case SyntaxNode::kMethod:
        return Call(node, TakeAll(args));
      default:
        return None();
    }
  }

  Object Call(const SyntaxNode& node, std::vector<Object> values) {
    const auto keywords = statement_->KeywordsOf(node);
    if (node.kind == SyntaxNode::kMethod) return CallMethod(graph_, node.text, {values, keywords});
    // A name hides a module, apart from the module's own functions.
    const absl::StatusOr<Object>* owner =
        node.module.empty() || node.of_numpy ? nullptr : names_.Find(node.module);
    if (!owner || FindFunction(absl::StrCat(node.module, ".", node.text)))
      return CallFunction(graph_, node, {values, keywords});
    values.insert(values.begin(), Counted(OrThrow(*owner)));
    return CallMethod(graph_, node.text, {values, keywords});
  }

  const Object& LookUp(const SyntaxNode& node) const {
    const absl::StatusOr<Object>* bound = node.of_numpy ? nullptr : names_.Find(node.text);
    if (!bound) return ConstantCalled(node.text, node.of_numpy);
    if (!bound->ok()) throw ProgramError(bound->status());
    return **bound;
  }

  Object Take(Entry& entry) {
    return entry.borrowed ? Counted(*entry.borrowed) : std::move(entry.owned);
  }

  std::vector<Object> TakeAll(std::span<Entry> entries) {
    std::vector<Object> objects;
    objects.reserve(entries.size());
    for (Entry& entry : entries) objects.push_back(Take(entry));
    return objects;
  }

  Object Counted(Object object) {
    items_ += CountItems(object);
    if (items_ > kMaxItems)
      Throw(ErrorKind::kValue, absl::StrCat("a statement makes or copies up to ", kMaxItems,
                                            " items of tuples and lists"));
    return object;
  }

  void Store(uint32_t target, Object value) {
    const SyntaxNode& node = NodeAt(target);
    MoveTo(node.place);
    CountStep();
    if (node.kind == SyntaxNode::kName) return names_.Set(node.text, std::move(value));
    if (node.kind == SyntaxNode::kSubscript) {
      const auto [array, index] = EvaluateSubscript(target);
      return Assign(array, index, value);
    }
    std::vector<Object> items = ToItems(value);
    if (items.size() != node.children)
      Throw(ErrorKind::kValue,
            absl::StrCat("there are ", items.size(), " values for ", node.children, " targets"));
    const auto targets = statement_->ChildrenOf(target);
    for (size_t i = 0; i < items.size(); ++i) Store(targets[i], std::move(items[i]));
  }

  std::pair<Array, Object> EvaluateSubscript(uint32_t target) {
    const auto children = statement_->ChildrenOf(target);
    const Object object = Evaluate(children[0]);
    Object index = Evaluate(children[1]);
    MoveTo(NodeAt(target).place);
    if (!object.As<Array>()) Throw(ErrorKind::kType, Describe(object) + " cannot be written to");
    return {*object.As<Array>(), std::move(index)};
  }

  void Augment(uint32_t target) {
    if (NodeAt(target).kind == SyntaxNode::kName) {
      const Object current = Evaluate(target);
      // Python changes it in place, for all of its names.
      if (const auto* sequence = current.As<Sequence>(); sequence && sequence->is_list)
        Throw(ErrorKind::kType, "a list cannot be changed; write a = a + b");
      Object result = Combine(current, Evaluate(statement_->root()));
      if (IsMutable(current)) return WriteResult(*current.As<Array>(), result.As<Array>()->Read());
      return Store(target, Counted(std::move(result)));
    }
    const auto [array, index] = EvaluateSubscript(target);
    if (const std::optional<MaskedView> masked = AsMaskedView(array, index)) {
      const Object operand = Evaluate(statement_->root());
      const bool is_scalar =
          operand.As<Value>() || (operand.As<Array>() && operand.As<Array>()->layout.rank() == 0);
      if (!is_scalar) return AugmentPart(array, index, Index(array, index), operand);
      const Array changed = Array::Of(masked->view.Read());
      WriteResult(changed, Combine(changed, operand).As<Array>()->Read());
      return Overwrite(masked->view, Where(masked->mask, changed.Read(), masked->view.Read()));
    }
    const Array part = Index(array, index);
    AugmentPart(array, index, part, Evaluate(statement_->root()));
  }

  void AugmentPart(const Array& array, const Object& index, const Array& part,
                   const Object& operand) {
    const Object result = Combine(part, operand);
    if (part.is_scalar) return Assign(array, index, result);
    WriteResult(part, result.As<Array>()->Read());
    if (part.cell != array.cell) Assign(array, index, part);
  }

  Object Combine(const Object& current, const Object& operand) {
    MoveTo(statement_->place);
    return ApplyOperator(graph_, statement_->op, current, &operand);
  }

  static bool IsMutable(const Object& object) {
    return object.As<Array>() && !object.As<Array>()->is_scalar;
  }

  // An unknown name does not keep the others alive.
  void Delete() {
    const SyntaxNode* unknown = nullptr;
    for (const SyntaxNode& node : statement_->nodes) {
      if (!names_.Erase(node.text) && !unknown) unknown = &node;
    }
    if (!unknown) return;
    MoveTo(unknown->place);
    Throw(ErrorKind::kName, "no operand or earlier binding is called " + Quote(unknown->text));
  }

  void PoisonTargets(const absl::Status& why) {
    if (statement_->kind == Statement::kDelete) return;
    poisoned_.clear();
    for (uint32_t index = 0; index < statement_->nodes.size(); ++index) {
      const SyntaxNode& node = NodeAt(index);
      if (node.kind != SyntaxNode::kCall && node.kind != SyntaxNode::kMethod) continue;
      if (const auto child = WrittenArgument(*statement_, node))
        PoisonArrayIn(statement_->ChildrenOf(index)[*child], why);
    }
    for (const uint32_t target : statement_->targets) Poison(target, why);
  }

  void Poison(uint32_t target, const absl::Status& why) {
    const SyntaxNode& node = NodeAt(target);
    if (node.kind == SyntaxNode::kTuple || node.kind == SyntaxNode::kList) {
      for (const uint32_t child : statement_->ChildrenOf(target)) Poison(child, why);
      return;
    }
    const absl::StatusOr<Object>* bound = names_.Find(node.text);
    const bool in_place =
        statement_->kind == Statement::kAugmented && bound && bound->ok() && IsMutable(**bound);
    node.kind == SyntaxNode::kName && !in_place ? names_.Poison(node.text, why)
                                                : PoisonArrayIn(target, why);
  }

  // That of the name that the subtree starts with. If that is a tuple, any item may have been
  // meant.
  void PoisonArrayIn(uint32_t root, const absl::Status& why) {
    const SyntaxNode& first = NodeAt(NodeAt(root).first);
    const absl::StatusOr<Object>* bound =
        first.kind == SyntaxNode::kName ? names_.Find(first.text) : nullptr;
    if (bound && bound->ok() && poisoned_.insert(first.text).second) PoisonArrays(**bound, why);
  }

  void PoisonArrays(const Object& object, const absl::Status& why) {
    if (const auto* sequence = object.As<Sequence>()) {
      for (const Object& item : sequence->items) PoisonArrays(item, why);
    }
    const auto* array = object.As<Array>();
    if (!array || array->read_only || (*array->cell)->kind == Node::kFailed) return;
    *array->cell = graph_.Failed({(*array->cell)->dtype, (*array->cell)->shape}, why).node;
  }

  Graph& graph_;
  Names& names_;
  const Statement* statement_ = nullptr;
  std::vector<Entry> stack_;
  absl::flat_hash_set<std::string_view> poisoned_;  // so that a long tuple is gone through once
  absl::Status stopped_;
  size_t steps_ = 0;
  size_t items_ = 0;
};

// A result may become a buffer, so x.copy() has to part from the node that it shares with x.
Tensor ResultOf(Graph& graph, const Object& item) {
  const auto* array = item.As<Array>();
  const bool is_copy = array && array->cell.use_count() == 1 && array->cell->use_count() > 1;
  const Tensor result = ToArray(graph, item).Read();
  return is_copy ? graph.Map(Op::kCopy, result.dtype(), {&result, 1}) : result;
}

absl::Status CheckLength(std::string_view text, uint64_t statement) {
  if (text.size() <= kMaxProgramBytes) return absl::OkStatus();
  return At({statement, 1, 1},
            MakeError(ErrorKind::kValue,
                      absl::StrCat("the program is longer than ", kMaxProgramBytes, " bytes")));
}

}  // namespace

absl::Status Tracer::Bind(const std::string& name, absl::StatusOr<Object> value) {
  const absl::Status poison = value.status();
  try {
    names_.Set(name, poison.ok() ? *std::move(value) : Object());
  } catch (const ProgramError& error) {
    return error.status;
  }
  if (!poison.ok()) names_.Poison(name, poison);
  return absl::OkStatus();
}

absl::Status Tracer::Run(std::string_view text, std::span<const uint32_t> labels, bool abandoned) {
  GF_RETURN_IF_ERROR(CheckLength(text, statements_ + 1));
  absl::Status first;
  Machine machine(graph_, names_);
  if (abandoned) machine.Stop(absl::AbortedError("its caller gave up waiting"));
  size_t index = 0;
  for (Parser parser(text, /*wants_result=*/false); const Statement* statement = parser.Next();) {
    const uint32_t label = index < labels.size() ? labels[index++] : 0;
    first.Update(machine.Run(*statement, ++statements_, label).status());
  }
  first.Update(machine.stopped());
  return first;
}

absl::StatusOr<Object> Tracer::Evaluate(std::string_view text) {
  GF_RETURN_IF_ERROR(CheckLength(text, statements_ + 1));
  Machine machine(graph_, names_);
  for (Parser parser(text, /*wants_result=*/true);;) {
    const Statement& statement = *parser.Next();
    absl::StatusOr<Object> value = machine.Run(statement, ++statements_);
    GF_RETURN_IF_ERROR(machine.stopped());
    if (statement.is_last || !value.ok()) return value;
  }
}

absl::StatusOr<std::vector<Tensor>> Tracer::ResultsOf(const Object& value) {
  const auto* sequence = value.As<Sequence>();
  std::vector<Tensor> results;
  try {
    for (const Object& item :
         sequence && !sequence->is_list ? std::span(sequence->items) : std::span(&value, 1))
      results.push_back(ResultOf(graph_, item));
  } catch (const ProgramError& error) {
    return At(graph_.position, error.status);
  }
  return results;
}

}  // namespace gpuferry::server
