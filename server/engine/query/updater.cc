#include "server/engine/query/updater.h"

#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/model/key_text.h"
#include "server/engine/query/plan/row_ids.h"
#include "server/engine/update/state_folder.h"
#include "server/engine/update/table_change.h"

namespace embag {
namespace {

absl::StatusOr<TableChange> CheckUpdate(const RowUpdateCall& update, const TableSchema& table) {
  EMBAG_RETURN_IF_ERROR(CheckKindOfIds(RowsOf(update), table));
  if (update.erase == update.rows.has_value()) {
    return absl::InvalidArgumentError(update.erase ? "both rows and erase are set; give only one"
                                                   : "set either rows or erase");
  }
  if (update.erase && table.settings.id_mapping) {
    return absl::FailedPreconditionError(
        "its id_mapping gives many ids the same row, so an erase would zero that row for all of "
        "them; set the row to zeros if you intend that");
  }
  std::vector<int64_t> hashes(RoomFor(table, RowsOf(update)));
  EMBAG_ASSIGN_OR_RETURN(TableChange change,
                         CheckChange(table, AsNumbers(table, RowsOf(update), hashes), update.rows));
  if (table.keeps_key_text && !update.erase) {
    for (const std::string_view key : update.keys) AppendKeyText(change.key_text, key);
  }
  return change;
}

absl::StatusOr<std::vector<TableChange>> CheckUpdates(const UpdateCall& call, const Model& model,
                                                      const Limits& limits) {
  if (call.updates.empty()) return absl::InvalidArgumentError("updates is empty");
  std::vector<TableChange> changes;
  int64_t bytes = 0;
  for (const RowUpdateCall& update : call.updates) {
    EMBAG_ASSIGN_OR_RETURN(const TableSchema* table, model.FindTable(update.table));
    // Erasing wide rows is much work for a small request.
    const int64_t row_bytes = table->layout.row_bytes();
    bytes = SaturatingAdd(bytes, SaturatingMultiply(RowsOf(update).size(), row_bytes));
    EMBAG_RETURN_IF_ERROR(limits.CheckReadBytes(bytes));
    absl::StatusOr<TableChange> change = CheckUpdate(update, *table);
    if (!change.ok()) {
      return Annotate(absl::StrCat("updates[", changes.size(), "], table ", Quote(update.table)),
                      change.status());
    }
    changes.push_back(*std::move(change));
  }
  return changes;
}

}  // namespace

// An update that has passed its checks. It points into no request.
struct Updater::Checked {
  std::shared_ptr<Model> model;
  uint64_t version = 0;
  UpdateRequest request;
};

void Updater::Run(const UpdateCall& call, const Caller& caller, Responder& responder) const {
  absl::StatusOr<Checked> checked = Check(call, caller.record);
  if (!checked.ok()) return responder.Finish(checked.status());
  responder.ReleaseRequest();
  if (checked->model->HasRoomFor(checked->request.changes)) {
    return responder.Finish(Apply(*std::move(checked), caller));
  }
  // One thread serves the updates of all models, so it must not wait for the long calls of one.
  caller.record.Begin(CallRecord::kWait);
  const auto held = std::make_shared<Checked>(*std::move(checked));
  const uint64_t step = held->model->Read()->step;
  const absl::Status waits = held->model->WhenInPlace(
      step, [&caller] { return !caller.Check().ok(); },
      [&, held] {
        responder.Resume([&, held] {
          const absl::Status wanted = caller.Check();
          responder.Finish(wanted.ok() ? Apply(std::move(*held), caller) : wanted);
        });
      });
  if (!waits.ok()) responder.Finish(waits);
}

absl::StatusOr<Updater::Checked> Updater::Check(const UpdateCall& call, CallRecord& record) const {
  if (is_sharded_) {
    return absl::FailedPreconditionError(
        "UpdateRows cannot change all shards and their replicas at once; update them with delta "
        "files");
  }
  if (state_ == nullptr) {
    return absl::FailedPreconditionError(
        "the server has nowhere to keep updates; start it with --state-dir, or use delta files");
  }
  EMBAG_ASSIGN_OR_RETURN(const auto served, catalog_.FindModel(call.model));
  record.NoteVersion(catalog_, call.model, call.version, catalog_.Find(call.model, call.version));
  if (served->versioned && call.version == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("model ", Quote(served->name()),
                     " has versions, and rows belong to one of them; set version, which is ",
                     served->current().version(), " for the current one"));
  }
  const uint64_t version = call.version == 0 ? served->current().version() : call.version;
  const absl::StatusOr<Model*> loaded = served->Find(version);
  const std::shared_ptr<Model> substitute =
      loaded.ok() ? nullptr : state_->FindSubstitute(served->name(), version);
  if (substitute == nullptr) EMBAG_RETURN_IF_ERROR(loaded.status());
  Checked checked{.model = loaded.ok() ? std::shared_ptr<Model>(served, *loaded) : substitute,
                  .version = version,
                  .request = {.if_revision = call.if_revision}};
  record.model = checked.model;
  record.unloaded_version = 0;
  EMBAG_ASSIGN_OR_RETURN(checked.request.changes, CheckUpdates(call, *checked.model, limits_));
  return checked;
}

absl::StatusOr<Answer> Updater::Apply(Checked checked, const Caller& caller) const {
  caller.record.Begin(CallRecord::kCompute);
  EMBAG_RETURN_IF_ERROR(checked.model->CheckMemoryFor(checked.request.changes));
  checked.request.keep_waiting = [&] { return caller.Check(); };
  EMBAG_ASSIGN_OR_RETURN(const uint64_t revision, state_->Update(*checked.model, checked.version,
                                                                 std::move(checked.request)));
  return Answer{.version = checked.version, .revision = revision};
}

}  // namespace embag
