// The output holds the results of all parts, which are downloaded, and then the accumulators of
// those whose results have another type.
#include "embag/kernels/cuda/pool_part.h"

#include <cstring>
#include <map>
#include <tuple>
#include <vector>

#include "embag/kernels/cuda/rows.cuh"
#include "embag/kernels/cuda/staging.h"
#include "embag/kernels/element/combine.h"
#include "embag/kernels/element/pool_result.h"

namespace embag::cuda {
namespace {

bool Divides(const PoolTask& task) {
  return task.pooling == Pooling::kMean || task.pooling == Pooling::kMeanByCount ||
         task.pooling == Pooling::kSqrtN;
}

bool Converts(const PoolTask& task) { return task.out.dtype != PoolAccumulator(task.layout); }

int64_t MatrixBytes(const PoolPart& part, DataType dtype) {
  const int64_t row_bytes = SaturatingMultiply(part.task->layout.width, SizeOf(dtype));
  return RoundUp(SaturatingMultiply(part.bags, row_bytes), kWidestLoadBytes);
}

int64_t ResultBytes(const PoolPart& part) { return MatrixBytes(part, part.task->out.dtype); }

int64_t ScratchBytes(const PoolPart& part) {
  return Converts(*part.task) ? MatrixBytes(part, PoolAccumulator(part.task->layout)) : 0;
}

std::span<const RowAddress> RowsOf(const PoolPart& part) {
  return part.task->bags.rows.subspan(part.first_row, part.rows);
}

const int32_t* StageOffsets(const PoolPart& part, Staging& staging) {
  const auto offsets = staging.Reserve<int32_t>(part.bags + 1);
  offsets.host.front() = 0;
  for (int64_t i = 1; i < part.bags; ++i) {
    offsets.host[i] = part.task->bags.offsets[part.first_bag + i] - part.first_row;
  }
  offsets.host.back() = part.rows;
  return offsets.device;
}

// Worked out here, where all the weights of a bag are at hand however many pieces it takes.
const double* StageDivisors(const PoolPart& part, Staging& staging) {
  const PoolTask& task = *part.task;
  const bool in_double = PoolAccumulator(task.layout) == DataType::kFloat64;
  const auto divisors = staging.Reserve<double>(part.bags);
  for (int64_t i = 0; i < part.bags; ++i) {
    const int64_t begin = task.bags.offsets[part.first_bag + i];
    const int64_t count = task.bags.offsets[part.first_bag + i + 1] - begin;
    const float* const weights = task.bags.WeightsFrom(begin);
    divisors.host[i] = in_double ? Divisor<double>(task.pooling, weights, count)
                                 : Divisor<float>(task.pooling, weights, count);
  }
  return divisors.device;
}

// The features of one launch.
template <class Feature>
struct Batch {
  void Add(Feature feature, int64_t threads_per_bag) {
    feature.first_block = blocks;
    blocks += DivideUp(feature.bags * threads_per_bag, kPoolThreads);
    features.push_back(feature);
  }

  std::vector<Feature> features;
  int32_t blocks = 0;
};

class PoolPacker {
 public:
  explicit PoolPacker(const Slot& slot) : staging_(slot) {}

  void AddPooling(const PoolPart& part, void* accumulators) {
    const PoolTask& task = *part.task;
    const Staging::Rows rows = staging_.CopyRows(RowsOf(part));
    const int columns = ColumnsPerLoad(task.layout, rows.address_bits);
    PoolFeature feature = {.rows = rows.device,
                           .offsets = StageOffsets(part, staging_),
                           .default_row = task.default_row,
                           .accumulators = accumulators,
                           .bags = static_cast<int32_t>(part.bags),
                           .width = static_cast<int32_t>(task.layout.width),
                           .init = combine::InitOf(task.pooling),
                           .pooling = TakesWeights(task.pooling) ? Pooling::kSum : task.pooling,
                           .resumes = part.resumes()};
    if (task.bags.weights != nullptr) {
      feature.weights = staging_.Copy(std::span(task.bags.weights + part.first_row, part.rows));
    }
    feature.threads_per_bag = ThreadsPerBag(feature.width / columns);
    poolings_[{task.layout.dtype, task.layout.encoding, columns}].Add(feature,
                                                                      feature.threads_per_bag);
  }

  void AddFinish(const PoolPart& part, const void* accumulators, void* out) {
    const PoolTask& task = *part.task;
    finishes_[PoolAccumulator(task.layout)].Add(
        {.accumulators = accumulators,
         .divisors = Divides(task) ? StageDivisors(part, staging_) : nullptr,
         .out = out,
         .bags = static_cast<int32_t>(part.bags),
         .width = static_cast<int32_t>(task.layout.width),
         .out_dtype = task.out.dtype,
         .normalize = task.normalize},
        kFinishThreadsPerBag);
  }

  void AddCopyToCaller(const PoolPart& part, const std::byte* results) {
    const PoolOutput& out = part.task->out;
    copies_.push_back(
        {.to = out.data + part.first_bag * out.stride_bytes,
         .from = results,
         .to_stride_bytes = out.stride_bytes,
         .row_bytes = static_cast<uint32_t>(part.task->layout.width * SizeOf(out.dtype)),
         .rows = static_cast<uint32_t>(part.bags)});
  }

  Piece Close(int64_t download_bytes) {
    std::vector<Launch> launches;
    for (const auto& [format, batch] : poolings_) {
      const auto [dtype, encoding, columns] = format;
      launches.emplace_back(PoolLaunch{dtype, encoding, columns,
                                       staging_.Copy(std::span(batch.features)),
                                       static_cast<int32_t>(batch.features.size()), batch.blocks});
    }
    for (const auto& [accumulator, batch] : finishes_) {
      launches.emplace_back(FinishLaunch{accumulator, staging_.Copy(std::span(batch.features)),
                                         static_cast<int32_t>(batch.features.size()),
                                         batch.blocks});
    }
    if (!copies_.empty()) launches.emplace_back(staging_.Scatter(copies_));
    return {staging_.bytes(), std::move(launches), download_bytes};
  }

 private:
  Staging staging_;
  std::map<std::tuple<DataType, Encoding, int>, Batch<PoolFeature>> poolings_;
  std::map<DataType, Batch<FinishFeature>> finishes_;
  std::vector<RowCopy> copies_;
};

}  // namespace

int64_t PoolPart::input_bytes() const {
  return Staging::BytesFor<PoolFeature>(1) + Staging::BytesFor<FinishFeature>(1) +
         Staging::BytesFor<RowCopy>(1) + Staging::BytesFor<RowAddress>(rows) +
         Staging::BytesFor<int32_t>(bags + 1) +
         Staging::BytesFor<float>(task->bags.weights == nullptr ? 0 : rows) +
         Staging::BytesFor<double>(Divides(*task) ? bags : 0);
}

int64_t PoolPart::output_bytes() const {
  return SaturatingAdd(ResultBytes(*this), ScratchBytes(*this));
}

Piece PackPoolParts(std::span<const PoolPart> parts, const Slot& slot,
                    std::span<const std::byte> pinned) {
  int64_t result_bytes = 0;
  for (const PoolPart& part : parts) result_bytes += ResultBytes(part);
  std::byte* result = slot.output.device.get();
  std::byte* scratch = result + result_bytes;
  int64_t download_bytes = 0;
  PoolPacker packer(slot);
  for (const PoolPart& part : parts) {
    const PoolTask& task = *part.task;
    std::byte* const accumulators = Converts(task) ? scratch : result;
    packer.AddPooling(part, accumulators);
    if (!part.ends_its_bags()) return packer.Close(0);
    if (Divides(task) || task.normalize || Converts(task)) {
      packer.AddFinish(part, accumulators, result);
    }
    if (IsIn(pinned, task.out.data)) {
      packer.AddCopyToCaller(part, result);
    } else {
      download_bytes = result + ResultBytes(part) - slot.output.device.get();
    }
    result += ResultBytes(part);
    scratch += ScratchBytes(part);
  }
  return packer.Close(download_bytes);
}

void UnpackPoolParts(std::span<const PoolPart> parts, const Slot& slot,
                     std::span<const std::byte> pinned) {
  const std::byte* result = slot.output.host.get();
  for (const PoolPart& part : parts) {
    if (!part.ends_its_bags()) return;
    const PoolOutput& out = part.task->out;
    const int64_t row_bytes = part.task->layout.width * SizeOf(out.dtype);
    const int64_t bags_per_copy = out.stride_bytes == row_bytes ? part.bags : 1;
    for (int64_t bag = 0; bag < part.bags && !IsIn(pinned, out.data); bag += bags_per_copy) {
      std::memcpy(out.data + (part.first_bag + bag) * out.stride_bytes, result + bag * row_bytes,
                  bags_per_copy * row_bytes);
    }
    result += ResultBytes(part);
  }
}

}  // namespace embag::cuda
