// RowReduce along any axis, with the caller's own input (reduce_input.cuh), accumulators and
// reductions (reduce_layers.cuh). For the built-in ones on stored tensors see row_reduce_pieces.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "embag/kernels/cuda/reduce_kernel.cuh"
#include "embag/kernels/row_reduce_call.h"
#include "embag/kernels/status_macros.h"

namespace embag::cuda {

// One output of RowReduceWith; see ReduceInto.
template <class Result, class Rule>
struct ReducedInto {
  using Accumulator = typename Rule::Accumulator;

  EMBAG_DEVICE bool enabled() const { return true; }

  template <class Thread>
  EMBAG_DEVICE void Store(const Thread& thread, int64_t index, Accumulator total) const {
    if (partial_totals != nullptr) return thread.Store(partial_totals + index, total);
    total = rule.Combine(init, total);
    if constexpr (requires { rule.Finish(total, length); }) {
      thread.Store(results + index, Convert<Result>(rule.Finish(total, length)));
    } else {
      thread.Store(results + index, Convert<Result>(total));
    }
  }

  Result* results;
  Rule rule;
  Accumulator init;
  // Set by RowReduceWith.
  int64_t length = 0;
  Accumulator* partial_totals = nullptr;
};

// `results` is device memory for the RowReduceShape. `init` may be any value, and enters each
// result once. If the reduction has `Finish(total, count)`, what that returns is stored.
template <class Result, class Rule>
ReducedInto<Result, Rule> ReduceInto(Result* results, Rule rule, typename Rule::Accumulator init) {
  return {results, rule, init};
}

// Starts from `rule.Identity()`, which must then be callable on the host.
template <class Result, class Rule>
ReducedInto<Result, Rule> ReduceInto(Result* results, Rule rule) {
  return {results, rule, rule.Identity()};
}

namespace reduce_with {

template <class Input>
struct RowMajor {
  template <class Thread>
  EMBAG_DEVICE InputLine<Input> LineAt(const Thread& /*thread*/, const reduce::Geometry& geometry,
                                       int64_t outer, int64_t inner) const {
    return {input,
            {outer * geometry.length * geometry.inner + inner, geometry.length, geometry.inner}};
  }

  Input input;
};

template <size_t kIndex, class Output>
struct Listed {
  Output output;
};

// A std::tuple is not trivially copyable, as a kernel must be.
template <class Indices, class... Outputs>
struct OutputList;

template <size_t... kIndex, class... Outputs>
struct OutputList<std::index_sequence<kIndex...>, Outputs...> : Listed<kIndex, Outputs>... {
  static constexpr int kScratchBytes = BlockReduceBytes<decltype(Outputs::rule)...>(kReduceThreads);

  template <class Function>
  EMBAG_DEVICE void Apply(const Function& function) const {
    function(static_cast<const Listed<kIndex, Outputs>&>(*this).output...);
  }
};

template <class... Outputs>
OutputList<std::index_sequence_for<Outputs...>, Outputs...> ListOf(const Outputs&... outputs) {
  return {{outputs}...};
}

// A reduction over its own totals, which are past Transform.
template <class Rule>
struct OverTotals : Rule {
  using Accumulator = typename Rule::Accumulator;
  EMBAG_DEVICE Accumulator Transform(Accumulator total) const { return total; }
};

template <class Launcher, class Result, class Rule>
void RunSecondStage(Launcher& launcher, const ReducePlan& first,
                    const ReducedInto<Result, Rule>& output) {
  RunReducePlan<1>(launcher, PlanReduce(first.partial_totals(), {}),
                   RowMajor<ArrayInput<typename Rule::Accumulator, 1>>{{output.partial_totals}},
                   ListOf(ReducedInto<Result, OverTotals<Rule>>{
                       output.results, {output.rule}, output.init, output.length}));
}

// What one total of each of `results` takes up in the scratch memory.
template <class Output>
int64_t BytesPerSplit(const Output& output, int64_t results) {
  return RoundUp(results * sizeof output.init, kWidestLoadBytes);
}

}  // namespace reduce_with

// Queues a reduction along `axis` into each of `outputs`. `input` gives the values of a tensor of
// `shape`, in row-major order. All outputs share one pass, so each value is read once.
//
// `scratch` is device memory, aligned to 16 bytes, that stays in use until the work has run. It may
// be empty, but then no row or column is shared between blocks. A megabyte for each output lets a
// few long rows or columns fill the GPU.
//
// INVALID_ARGUMENT for a bad shape, axis or scratch, or for too many results. Otherwise returns the
// launcher's status.
template <class Launcher, class Input, class... Outputs>
absl::Status RowReduceWith(Launcher& launcher, const Input& input, const Shape& shape, int64_t axis,
                           std::span<std::byte> scratch, Outputs... outputs) {
  using reduce_with::BytesPerSplit;
  EMBAG_ASSIGN_OR_RETURN(const reduce::Geometry geometry, reduce::GeometryOf(shape, axis));
  const int64_t results = geometry.results();
  if (results == 0) return launcher.status();
  if (const auto skew = reinterpret_cast<uintptr_t>(scratch.data()) % kWidestLoadBytes; skew != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "scratch starts ", skew, " bytes past a multiple of ", kWidestLoadBytes, "; align it"));
  }

  using List = decltype(reduce_with::ListOf(outputs...));
  constexpr int kColumns =
      Input::kVectorSize * List::kScratchBytes <= kMaxSharedBytes ? Input::kVectorSize : 1;
  ReduceLimits limits;
  if constexpr (Input::kVectorSize > 1) {
    if (input.has_vectors()) {
      limits.vector_size = Input::kVectorSize;
      limits.columns = geometry.inner % kColumns == 0 ? kColumns : 1;
    }
  }
  if (results < std::ssize(scratch)) {
    limits.splits = std::ssize(scratch) / (BytesPerSplit(outputs, results) + ...);
  }
  const ReducePlan plan = PlanReduce(geometry, limits);
  if (plan.blocks > kMaxBlocks) {
    return absl::InvalidArgumentError(absl::StrCat("the shape ", ShapeToString(shape), " needs ",
                                                   plan.blocks, " blocks, but a grid has at most ",
                                                   kMaxBlocks, "; reduce it in parts"));
  }

  std::byte* unused = scratch.data();
  const auto prepare = [&]<class Output>(Output& output) {
    output.length = geometry.length;
    if (plan.splits == 1) return;
    output.partial_totals = reinterpret_cast<typename Output::Accumulator*>(unused);
    unused += plan.splits * BytesPerSplit(output, results);
  };
  (prepare(outputs), ...);
  const reduce_with::RowMajor<Input> tensor = {input};
  if (plan.columns == 1) {
    RunReducePlan<1>(launcher, plan, tensor, reduce_with::ListOf(outputs...));
  } else {
    RunReducePlan<kColumns>(launcher, plan, tensor, reduce_with::ListOf(outputs...));
  }
  if (plan.splits > 1) (reduce_with::RunSecondStage(launcher, plan, outputs), ...);
  return launcher.status();
}

}  // namespace embag::cuda
