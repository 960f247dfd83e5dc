#include "server/telemetry/model_metrics.h"

#include <chrono>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "server/telemetry/families.h"

namespace embag {
namespace {

using Type = FamilyWriter::Type;
using Models = std::span<const ModelStatus>;
using BytesByDevice = std::map<std::string, int64_t>;

double SecondsSince(WallTime time) {
  return std::chrono::duration<double>(std::chrono::system_clock::now() - time).count();
}

const ModelSchema& CurrentSchema(const ModelStatus& model) { return *model.current().schema; }

// A router has neither files nor rows.
bool IsHeldHere(const ModelStatus& model) {
  return CurrentSchema(model).origin().written.has_value();
}

// A keyed table on a GPU has its index on the host.
void AddMemory(const VersionStatus& version, const TableSchema& schema, BytesByDevice& bytes) {
  const TableStatus& table = version.tables[schema.index];
  const bool on_gpu = table.device.starts_with("cuda");
  if (!on_gpu || schema.keyed) bytes["cpu"] += table.resident_bytes - table.gpu_bytes;
  if (on_gpu) bytes[table.device] += table.gpu_bytes;
}

void WriteVersions(Models models, std::ostream& page) {
  const auto gauge = [&](const char* name, const char* help) {
    return FamilyWriter(page, name, Type::Gauge, help);
  };
  auto version = gauge("embag_model_version", "The current version.");
  auto revision = gauge("embag_model_revision", "Updates that the current version has taken.");
  auto age =
      gauge("embag_model_age_seconds", "Time since the current version's files were written.");
  auto revision_age =
      gauge("embag_model_revision_age_seconds",
            "Time since the current version's last update, or since its files were written.");
  auto loaded = gauge("embag_model_loaded_versions", "Versions in memory.");
  auto failed = gauge("embag_model_failed_versions", "Versions that are wanted but do not load.");
  auto stuck = gauge("embag_model_stuck_deltas", "Delta files that cannot be applied.");
  for (const ModelStatus& model : models) {
    const MetricLabels labels = {{"model", model.name}};
    int64_t failed_versions = 0;
    int64_t stuck_deltas = 0;
    for (const LoadFailure& failure : model.failures) {
      failed_versions += failure.delta == 0 ? 1 : 0;
      stuck_deltas += failure.stuck_deltas;
    }
    loaded.Add(labels, model.versions.size());
    failed.Add(labels, failed_versions);
    stuck.Add(labels, stuck_deltas);
    if (model.versions.empty()) continue;
    const VersionStatus& current = model.current();
    version.Add(labels, current.schema->version());
    revision.Add(labels, current.revision.number);
    if (!IsHeldHere(model)) continue;
    age.Add(labels, SecondsSince(*current.schema->origin().written));
    revision_age.Add(labels, SecondsSince(current.revision.time));
  }
}

void WriteUsage(Models models, std::ostream& page) {
  enum Tables { kAll, kOnDisk };
  const auto write = [&](const char* name, Counter TableUsage::*counter, const char* help,
                         Tables which = kAll) {
    FamilyWriter family(page, name, Type::Counter, help);
    for (const ModelStatus& model : models) {
      for (const TableSchema& table : CurrentSchema(model).tables()) {
        if (which == kOnDisk &&
            (!IsHeldHere(model) || model.current().tables[table.index].device != "disk"))
          continue;
        family.Add({{"model", model.name}, {"table", table.name}}, ((*table.usage).*counter).Sum());
      }
    }
  };
  write("embag_rows_updated_total", &TableUsage::updated_rows, "Rows that were set or erased.");
  write("embag_table_ids_total", &TableUsage::ids, "Ids in answered lookups, and candidates.");
  write("embag_table_bags_total", &TableUsage::bags, "Bags in answered lookups.");
  write("embag_table_missing_ids_total", &TableUsage::missing_ids,
        "Ids in answered calls that the table lacks.");
  write("embag_table_scores_total", &TableUsage::scores,
        "Pairs of a query and a row that answered calls have scored.");
  write("embag_row_cache_hits_total", &TableUsage::cache_hits, "Ids whose row was in the cache.",
        kOnDisk);
  write("embag_row_cache_misses_total", &TableUsage::cache_misses, "Ids whose row came from disk.",
        kOnDisk);
}

void WriteMemory(Models models, std::ostream& page) {
  FamilyWriter of_tables(page, "embag_table_resident_bytes", Type::Gauge,
                         "Memory that the table of the current version takes.");
  FamilyWriter of_models(page, "embag_model_resident_bytes", Type::Gauge,
                         "Memory that the tables of all loaded versions take.");
  for (const ModelStatus& model : models) {
    if (!IsHeldHere(model)) continue;
    const std::string& name = CurrentSchema(model).name();
    for (const TableSchema& table : CurrentSchema(model).tables()) {
      BytesByDevice own;
      AddMemory(model.current(), table, own);
      for (const auto& [device, bytes] : own) {
        of_tables.Add({{"model", name}, {"table", table.name}, {"device", device}}, bytes);
      }
    }
    BytesByDevice all;
    for (const VersionStatus& version : model.versions) {
      for (const TableSchema& table : version.schema->tables()) AddMemory(version, table, all);
    }
    for (const auto& [device, bytes] : all) {
      of_models.Add({{"model", name}, {"device", device}}, bytes);
    }
  }
}

void WriteEachVersion(Models models, std::ostream& page) {
  FamilyWriter calls(page, "embag_version_requests_total", Type::Counter,
                     "Answered calls of a loaded version, by gRPC status.");
  FamilyWriter times(page, "embag_version_request_duration_seconds", Type::Histogram,
                     "Time from reading a call of a loaded version to handing its reply to gRPC.");
  FamilyWriter revision(page, "embag_version_revision", Type::Gauge,
                        "Updates that a loaded version has taken.");
  FamilyWriter memory(page, "embag_version_resident_bytes", Type::Gauge,
                      "Memory that the tables of a loaded version take.");
  FamilyWriter unloaded(page, "embag_unloaded_version_requests_total", Type::Counter,
                        "Calls for a version of the model that was not loaded.");
  for (const ModelStatus& model : models) {
    const ModelSchema& current = CurrentSchema(model);
    unloaded.Add({{"model", current.name()}}, current.unloaded_version_calls().Sum());
    for (const VersionStatus& version : model.versions) {
      const ModelSchema& schema = *version.schema;
      const MetricLabels labels = {{"model", schema.name()},
                                   {"version", std::to_string(schema.version())}};
      calls.Add(labels, schema.usage().calls);
      times.Add({labels[0], labels[1], {"kind", "lookup"}}, schema.usage().lookup_times);
      times.Add({labels[0], labels[1], {"kind", "other"}}, schema.usage().other_times);
      revision.Add(labels, version.revision.number);
      if (!IsHeldHere(model)) continue;
      BytesByDevice all;
      for (const TableSchema& table : schema.tables()) AddMemory(version, table, all);
      for (const auto& [device, bytes] : all) {
        memory.Add({labels[0], labels[1], {"device", device}}, bytes);
      }
    }
  }
}

}  // namespace

void WriteModels(const ModelList& models, std::ostream& page) {
  FamilyWriter(page, "embag_models_loaded", Type::Gauge, "1 once every model is loaded, else 0.")
      .Add({}, models.ok() ? 1 : 0);
  if (!models.ok()) return;
  WriteVersions(*models, page);
  std::vector<ModelStatus> loaded = *models;
  std::erase_if(loaded, [](const ModelStatus& model) { return model.versions.empty(); });
  WriteEachVersion(loaded, page);
  WriteUsage(loaded, page);
  WriteMemory(loaded, page);
}

}  // namespace embag
