#include "embag/client/internal/merged_lookup.h"

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <span>
#include <utility>

#include "embag/kernels/shape.h"

namespace embag::client::internal {
namespace {

// Both limits count the bytes of ids and bags, and are about 8 and 128 samples of the reference
// workload. Above the first, a lookup costs more than the gRPC call that merging would save; see
// tests/bench/server_bench.py.
constexpr size_t kMaxLookupBytes = 16 << 10;
constexpr size_t kFullBytes = 256 << 10;

size_t IdCount(const Feature& feature) { return feature.ids.size() + feature.keys.size(); }

size_t BagCount(const Feature& feature) {
  return feature.bag_size == 0 ? feature.lengths.size() : IdCount(feature) / feature.bag_size;
}

// Never 0, so that even empty lookups fill a call eventually.
size_t ArrayBytes(const Feature& feature) {
  size_t bytes = 1 + sizeof(int64_t) * IdCount(feature) + sizeof(uint32_t) * BagCount(feature);
  for (const std::string_view key : feature.keys) bytes += key.size();
  return bytes;
}

bool ArraysAgree(const Feature& feature) {
  const size_t ids = IdCount(feature);
  if (!feature.ids.empty() && !feature.keys.empty()) return false;
  if (!feature.weights.empty() && feature.weights.size() != ids) return false;
  if (feature.bag_size != 0) {
    return feature.lengths.empty() && ids != 0 && ids % feature.bag_size == 0;
  }
  return feature.lengths.empty() ||
         std::accumulate(feature.lengths.begin(), feature.lengths.end(), size_t{0}) == ids;
}

template <size_t kCount>
void AppendWords(std::string& key, const std::array<uint64_t, kCount>& words) {
  key.append(reinterpret_cast<const char*>(words.data()), sizeof words);
}

// A bit for each.
uint64_t BitsOf(auto... flags) {
  uint64_t bits = 0;
  ((bits = bits << 1 | uint64_t{flags}), ...);
  return bits;
}

void AppendSettings(std::string& key, const Feature& feature) {
  // Adding a member to Feature breaks this line, as a reminder to decide how the member merges.
  const auto& [table, ids, keys, lengths, bag_size, weights, pooling, padding_id, on_missing,
               normalize, shared, ids_are_hashed_keys, name, sequence] = feature;
  const auto [length, keep_last, pad_front] = sequence.value_or(Sequence{});
  const uint64_t flags =
      BitsOf(keys.empty(), lengths.empty() && bag_size == 0, weights.empty(), pooling.has_value(),
             padding_id.has_value(), on_missing.has_value(), normalize, ids_are_hashed_keys,
             sequence.has_value(), keep_last, pad_front);
  AppendWords<4>(key, {table.size() << 32 | name.size(), flags << 32 | length,
                       static_cast<uint64_t>(pooling.value_or(Pooling::kSum)) << 32 |
                           static_cast<uint32_t>(on_missing.value_or(OnMissing::kError)),
                       static_cast<uint64_t>(padding_id.value_or(0))});
  key.append(table).append(name);
}

template <class T>
void AppendAll(std::vector<T>& to, std::span<const T> values) {
  to.insert(to.end(), values.begin(), values.end());
}

// Nothing if the column lacks this array.
template <class T>
std::span<const T> SliceOf(const std::vector<T>& values, size_t first, size_t count) {
  return values.empty() ? std::span<const T>() : std::span(values).subspan(first, count);
}

// Copies runs of rows into one block, which the tensors that it gives share.
class RowCopier {
 public:
  // The room that Copy takes. It keeps the next tensor aligned.
  static size_t RoomFor(const Tensor& tensor, size_t rows) {
    return RoundUp(rows * RowBytes(tensor), 8);
  }

  explicit RowCopier(size_t room) : block_(new std::byte[room]), next_(block_.get()) {}

  Tensor Copy(const Tensor& tensor, size_t first, size_t rows) {
    TensorView view{.data = next_, .dtype = tensor.dtype(), .shape = tensor.shape()};
    view.shape[0] = static_cast<int64_t>(rows);
    const size_t row_bytes = RowBytes(tensor);
    std::copy_n(static_cast<const std::byte*>(tensor.view().data) + first * row_bytes,
                rows * row_bytes, next_);
    next_ += RoomFor(tensor, rows);
    return {block_, std::move(view)};
  }

 private:
  static size_t RowBytes(const Tensor& tensor) {
    size_t bytes = SizeOf(tensor.dtype());
    for (size_t axis = 1; axis < tensor.shape().size(); ++axis) bytes *= tensor.shape()[axis];
    return bytes;
  }

  const std::shared_ptr<std::byte[]> block_;
  std::byte* next_;
};

}  // namespace

std::optional<std::string> MergeKey(const LookupRequest& request) {
  const auto& [model, version, features, output_dtype, concat, min_revision, list_missing] =
      request;
  if (features.empty()) return std::nullopt;
  size_t bytes = 0;
  std::string key;
  key.reserve(64 * (1 + features.size()));
  AppendWords<6>(key, {model.size(), features.size(), version, min_revision,
                       static_cast<uint64_t>(output_dtype), BitsOf(concat, list_missing)});
  key.append(model);
  for (const Feature& feature : features) {
    bytes += ArrayBytes(feature);
    if (bytes > kMaxLookupBytes || feature.shared || !ArraysAgree(feature)) return std::nullopt;
    if (concat && BagCount(feature) != BagCount(features[0])) return std::nullopt;
    AppendSettings(key, feature);
  }
  return key;
}

MergedLookup::MergedLookup(const LookupRequest& like)
    : settings_(like), columns_(like.features.size()) {
  settings_.model = Keep(like.model);
  for (Feature& feature : settings_.features) {
    feature.table = Keep(feature.table);
    feature.name = Keep(feature.name);
  }
}

size_t MergedLookup::Add(const LookupRequest& request) {
  for (size_t i = 0; i < columns_.size(); ++i) {
    const Feature& feature = request.features[i];
    Column& column = columns_[i];
    const Part& part = parts_.emplace_back(Part{
        .first_id = static_cast<uint32_t>(column.id_count()),
        .ids = static_cast<uint32_t>(IdCount(feature)),
        .first_bag = static_cast<uint32_t>(column.lengths.size()),
        .bags = static_cast<uint32_t>(BagCount(feature)),
        .bag_size = feature.bag_size,
    });
    AppendAll(column.ids, feature.ids);
    for (const std::string_view key : feature.keys) column.keys.push_back(Keep(key));
    AppendAll(column.weights, feature.weights);
    AppendAll(column.lengths, feature.lengths);
    column.lengths.resize(part.first_bag + part.bags, feature.bag_size);
    column.one_bag_size &= feature.bag_size == settings_.features[i].bag_size;
    column.one_id_per_bag &= part.ids == part.bags;
    bytes_ += ArrayBytes(feature);
  }
  return parts_.size() / columns_.size() - 1;
}

bool MergedLookup::is_full() const { return bytes_ >= kFullBytes; }

LookupRequest MergedLookup::Seal() {
  LookupRequest request = settings_;
  request.list_missing = true;  // The positions show which lookup each missing id belongs to.
  for (size_t i = 0; i < columns_.size(); ++i) {
    Column& column = columns_[i];
    Feature& feature = request.features[i];
    // The model may declare the pooling "none", and only the number of rows in the reply shows
    // that. Where the ids are as many as the bags, one more empty bag keeps the two cases apart.
    if (!request.concat && !column.one_id_per_bag && column.id_count() == column.lengths.size()) {
      column.lengths.push_back(0);
    }
    if (!column.one_bag_size) feature.bag_size = 0;
    feature.ids = column.ids;
    feature.keys = column.keys;
    feature.weights = column.weights;
    feature.lengths = std::span(column.lengths).first(feature.bag_size ? 0 : column.lengths.size());
  }
  return request;
}

LookupRequest MergedLookup::RequestOf(size_t index) const {
  LookupRequest request = settings_;
  for (size_t i = 0; i < columns_.size(); ++i) {
    const Column& column = columns_[i];
    const Part& part = PartOf(index, i);
    Feature& feature = request.features[i];
    feature.ids = SliceOf(column.ids, part.first_id, part.ids);
    feature.keys = SliceOf(column.keys, part.first_id, part.ids);
    feature.weights = SliceOf(column.weights, part.first_id, part.ids);
    feature.lengths = SliceOf(column.lengths, part.first_bag, part.bag_size ? 0 : part.bags);
    feature.bag_size = part.bag_size;
  }
  return request;
}

bool MergedLookup::Fits(const LookupResult& merged) const {
  for (size_t i = 0; i < merged.embeddings.size(); ++i) {
    const Tensor& output = merged.embeddings[i];
    const Column& column = columns_[i];
    const size_t rows = HasRowForEachId(i, output) ? column.id_count() : column.lengths.size();
    if (std::cmp_not_equal(output.shape()[0], rows)) return false;
  }
  for (size_t i = 0; i < merged.lengths.size(); ++i) {
    const std::optional<Tensor>& lengths = merged.lengths[i];
    if (lengths && lengths->shape() != Shape{std::ssize(columns_[i].lengths)}) return false;
  }
  return true;
}

LookupResult MergedLookup::ResultOf(size_t index, const LookupResult& merged) const {
  const auto rows_of = [&](size_t feature) {
    const Part& part = PartOf(index, feature);
    return HasRowForEachId(feature, merged.embeddings[feature])
               ? std::pair(part.first_id, part.ids)
               : std::pair(part.first_bag, part.bags);
  };
  size_t room = 0;
  for (size_t i = 0; i < merged.embeddings.size(); ++i) {
    room += RowCopier::RoomFor(merged.embeddings[i], rows_of(i).second);
  }
  for (size_t i = 0; i < merged.lengths.size(); ++i) {
    if (merged.lengths[i]) room += RowCopier::RoomFor(*merged.lengths[i], PartOf(index, i).bags);
  }

  RowCopier copier(room);
  LookupResult result{.version = merged.version, .revision = merged.revision};
  result.embeddings.reserve(merged.embeddings.size());
  for (size_t i = 0; i < merged.embeddings.size(); ++i) {
    const auto [first, rows] = rows_of(i);
    result.embeddings.push_back(copier.Copy(merged.embeddings[i], first, rows));
  }
  result.lengths.resize(merged.lengths.size());
  for (size_t i = 0; i < merged.lengths.size(); ++i) {
    const Part& part = PartOf(index, i);
    if (const std::optional<Tensor>& lengths = merged.lengths[i]) {
      result.lengths[i] = copier.Copy(*lengths, part.first_bag, part.bags);
    }
  }

  result.missing.resize(columns_.size());
  std::span<const uint32_t> later = merged.missing_positions;
  for (size_t i = 0; !later.empty(); later = later.subspan(merged.missing[i++])) {
    const Part& part = PartOf(index, i);
    const std::span positions = later.first(merged.missing[i]);
    for (auto each = std::ranges::lower_bound(positions, part.first_id);
         each != positions.end() && *each < part.first_id + part.ids; ++each) {
      ++result.missing[i];
      if (settings_.list_missing) result.missing_positions.push_back(*each - part.first_id);
    }
  }
  return result;
}

const MergedLookup::Part& MergedLookup::PartOf(size_t index, size_t feature) const {
  return parts_[index * columns_.size() + feature];
}

bool MergedLookup::HasRowForEachId(size_t feature, const Tensor& output) const {
  return !settings_.concat && output.shape().size() == 2 &&
         std::cmp_not_equal(output.shape()[0], columns_[feature].lengths.size());
}

}  // namespace embag::client::internal
