#include "server/device/cuda/loops/script.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/container/inlined_vector.h"

#include "server/device/cuda/loops/kernel/interpreter.h"

namespace gpuferry::server::loops {
namespace {

// A step whose arguments are other tasks, not yet registers.
struct Task {
  Step step;
  absl::InlinedVector<uint16_t, 3> args;
  bool needed = false;  // for its effect
};

template <typename Code>
Step StepOf(Code code, Dtype type, size_t place = 0) {
  return {.code = static_cast<uint8_t>(code),
          .type = static_cast<uint8_t>(type),
          .place = static_cast<uint16_t>(place)};
}

Task TaskOf(const Instruction& one) {
  const auto [a, b, c] = one.args;
  if (one.op == Op::kGather) return {StepOf(one.op, one.type, b), {a, a}};
  if (one.op == Op::kRequire) return {StepOf(one.op, one.type, c), {a, b}, true};
  if (one.op >= Op::kInput) return {StepOf(one.op, one.type, a)};
  return {StepOf(one.op, one.type),
          {one.args.begin(), one.args.begin() + SignatureOf(one.op).arity}};
}

std::vector<Task> TasksOf(const LoweredLoop& loop) {
  std::vector<Task> tasks(loop.instructions.size());
  std::ranges::transform(loop.instructions, tasks.begin(), TaskOf);
  const auto add = [&](Step step, const LoopOutput& output, bool indexed) {
    tasks.push_back({step, {output.value, indexed ? output.index : output.value}, true});
  };
  for (const LoopOutput& write : loop.writes) {
    const Effect effect = write.kind == LoopOutput::kStore        ? Effect::kStore
                          : write.kind == LoopOutput::kScatter    ? Effect::kScatter
                          : write.kind == LoopOutput::kScatterAdd ? Effect::kScatterAdd
                                                                  : Effect::kScatterMax;
    add(StepOf(effect, write.dtype, write.operand), write, effect != Effect::kStore);
  }
  for (size_t i = 0; i < loop.reductions.size(); ++i) {
    const LoweredReduction& reduction = loop.reductions[i];
    add(StepOf(Effect::kAccumulate, reduction.type, i), reduction.output, reduction.ranked);
  }
  return tasks;
}

// Puts each task after its arguments, of which the deepest goes first. Unless `as_written`, a task
// also waits until something needs it.
std::vector<size_t> Order(const std::vector<Task>& tasks, bool as_written) {
  std::vector<int> depths(tasks.size());
  for (size_t i = 0; i < tasks.size(); ++i) {
    for (const size_t arg : tasks[i].args) depths[i] = std::max(depths[i], depths[arg] + 1);
  }
  std::vector<size_t> order;
  std::vector<bool> placed(tasks.size());
  const auto place = [&](const auto& self, size_t task) -> void {
    if (placed[task]) return;
    placed[task] = true;
    auto args = tasks[task].args;
    std::ranges::sort(args, [&](size_t a, size_t b) { return depths[a] > depths[b]; });
    for (const size_t arg : args) self(self, arg);
    order.push_back(task);
  };
  for (size_t i = 0; i < tasks.size(); ++i) {
    if (tasks[i].needed || (as_written && depths[i] > 0)) place(place, i);
  }
  return order;
}

// None if the registers run out.
std::vector<Step> AssignRegisters(const std::vector<Task>& tasks,
                                  const std::vector<size_t>& order) {
  std::vector<int> uses(tasks.size());
  for (const size_t task : order) {
    for (const size_t arg : tasks[task].args) ++uses[arg];
  }
  std::vector<Step> steps;
  std::vector<uint8_t> homes(tasks.size());
  uint64_t taken = 0;
  for (const size_t task : order) {
    Step step = tasks[task].step;
    for (uint8_t* next = step.args; const size_t arg : tasks[task].args) {
      *next++ = homes[arg];
      if (--uses[arg] == 0) taken &= ~(uint64_t{1} << homes[arg]);
    }
    step.result = homes[task] = std::countr_one(taken);
    if (step.result >= kInterpreterRegisters) return {};
    if (uses[task] > 0) taken |= uint64_t{1} << step.result;
    steps.push_back(step);
  }
  return steps;
}

template <typename T>
void Append(std::vector<uint64_t>& words, const T& value) {
  constexpr size_t kWords = sizeof(T) / sizeof(uint64_t);
  words.resize(words.size() + kWords);
  std::memcpy(&words[words.size() - kWords], &value, sizeof(T));
}

}  // namespace

std::vector<uint64_t> WriteScript(const LoweredLoop& loop) {
  const std::vector<Task> tasks = TasksOf(loop);
  std::vector<Step> steps = AssignRegisters(tasks, Order(tasks, /*as_written=*/false));
  if (steps.empty()) steps = AssignRegisters(tasks, Order(tasks, /*as_written=*/true));
  if (steps.empty()) return {};

  std::vector<uint64_t> words(1);  // for the header
  for (const LoweredReduction& one : loop.reductions) {
    Append(words, ScriptedReduction{.empty = {one.empty.low, one.empty.high},
                                    .merge = static_cast<uint8_t>(one.merge),
                                    .type = static_cast<uint8_t>(one.type),
                                    .cast = static_cast<uint8_t>(CastTo(one.output.dtype)),
                                    .dtype = static_cast<uint8_t>(one.output.dtype),
                                    .walk = static_cast<uint8_t>(one.output.operand),
                                    .ranked = one.ranked});
  }
  for (const Step& step : steps) Append(words, step);
  words[0] =
      BitsAs<uint64_t>(ScriptHeader{.words = static_cast<uint16_t>(words.size()),
                                    .reductions = static_cast<uint16_t>(loop.reductions.size()),
                                    .steps = static_cast<uint16_t>(steps.size())});
  return words;
}

}  // namespace gpuferry::server::loops
