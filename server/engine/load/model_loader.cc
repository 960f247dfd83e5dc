#include "server/engine/load/model_loader.h"

#include <algorithm>
#include <cstddef>
#include <deque>
#include <mutex>
#include <numeric>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/fingerprint.h"
#include "server/engine/load/model_files.h"
#include "server/engine/load/named_features.h"
#include "server/engine/load/table_plan.h"
#include "server/engine/load/table_reader.h"
#include "server/engine/load/table_storage.h"

namespace embag {
namespace {

// The plans' positions, such that each file is read from its start to its end.
std::vector<size_t> ReadingOrder(std::span<const TablePlan> plans) {
  std::vector<size_t> order(plans.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) {
    return std::pair(plans[i].values.file, plans[i].values.stored->offset);
  });
  return order;
}

absl::Status CheckTables(std::span<const TablePlan> plans, const ModelSchema* predecessor) {
  if (plans.empty()) {
    return absl::InvalidArgumentError("it holds no tensor of a type that embag serves");
  }
  if (predecessor == nullptr) return absl::OkStatus();
  for (const TableSchema& table : predecessor->tables()) {
    if (std::ranges::binary_search(plans, table.name, {}, &TablePlan::name)) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "it lacks table ", Quote(table.name), ", which version ", predecessor->version(),
        " has; finish copying it, or start the server with --allow-missing-tables"));
  }
  return absl::OkStatus();
}

WallTime WrittenAt(const TensorFile& file) {
  const std::string* written = file.header().FindMetadata(kTrainedKey);
  uint32_t seconds = 0;
  if (written == nullptr || !absl::SimpleAtoi(*written, &seconds)) return file.stamp().modified();
  return WallTime(std::chrono::seconds(seconds));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Model>> LoadModel(const ModelSource& source,
                                                 const LoadOptions& options) {
  const std::string where = Quote(source.path);
  EMBAG_ASSIGN_OR_RETURN(const ModelFiles files, OpenModelFiles(source.path, options));
  EMBAG_ASSIGN_OR_RETURN(std::vector<TablePlan> plans, PlanTables(files, options));
  EMBAG_ASSIGN_OR_RETURN(std::vector<NamedFeature> features, ReadNamedFeatures(files, plans));
  EMBAG_RETURN_IF_ERROR(Annotate(where, CheckTables(plans, options.predecessor)));
  for (TablePlan& plan : plans) {
    EMBAG_RETURN_IF_ERROR(TakeShare(options.shard.value_or(Shard{}), options.stop, plan));
  }

  EMBAG_ASSIGN_OR_RETURN(const std::vector<TableStorage> storage,
                         Annotate(where, AllocateStorage(plans, source.name, options)));

  int64_t all_bytes = 0;
  int64_t done_bytes = 0;
  std::mutex counting;
  const std::function<void(int64_t)> count_bytes = [&](int64_t bytes) {
    const std::lock_guard lock(counting);
    options.progress(done_bytes += bytes, all_bytes);
  };
  std::deque<TableReader> readers;
  for (size_t i = 0; i < plans.size(); ++i) {
    readers.emplace_back(plans[i], storage[i], options, count_bytes);
    all_bytes += readers.back().bytes_to_read();
  }
  // The long jobs come first, so that no thread is left alone with one at the end.
  std::vector<LoadJob> jobs;
  std::vector<LoadJob> pieces;
  for (const size_t i : ReadingOrder(plans)) readers[i].AddJobs(jobs, pieces);
  jobs.insert(jobs.end(), pieces.begin(), pieces.end());
  EMBAG_RETURN_IF_ERROR(RunJobs(jobs, options.threads));
  if (options.disk != nullptr) options.disk->cache.Resize();

  std::vector<TableSchema> schemas;
  std::vector<Table> tables;
  std::vector<TableHashes> hashes;
  for (const TableReader& reader : readers) {
    schemas.push_back(reader.Schema());
    tables.push_back(reader.table());
    hashes.push_back(reader.hashes());
  }
  ModelOrigin origin{source.name, source.version, Fingerprint(schemas, hashes, features),
                     options.shard};
  origin.features = std::move(features);
  for (const TensorFile& file : files.files) {
    origin.written = std::max(origin.written.value_or(WallTime()), WrittenAt(file));
  }
  return std::make_shared<Model>(std::move(origin), std::move(schemas), std::move(tables));
}

}  // namespace embag
