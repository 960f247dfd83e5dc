// The client that a user of Redis could write, for redis_peer.py: pipelined MGET through hiredis,
// with each row added to its bag straight from the read buffer. A key is a row's 8-byte number.
#include <hiredis/hiredis.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace {

using Row = std::array<float, 128>;

// Enough to keep Redis busy, yet few enough for its replies to stay in the cache.
constexpr int64_t kKeysPerCommand = 256;
constexpr int64_t kCommandsInFlight = 4;

// Sends `name` with `count` keys, each followed by its row if there are `rows`.
void Send(redisContext* redis, std::string_view name, const int64_t* keys, const Row* rows,
          int64_t count) {
  std::string command = '*' + std::to_string(1 + count * (rows == nullptr ? 1 : 2)) + "\r\n";
  const auto append = [&](std::string_view header, const void* data, size_t size) {
    command.append(header).append(static_cast<const char*>(data), size).append("\r\n");
  };
  append("$4\r\n", name.data(), name.size());
  for (int64_t i = 0; i < count; ++i) {
    append("$8\r\n", &keys[i], sizeof(int64_t));
    if (rows != nullptr) append("$512\r\n", &rows[i], sizeof(Row));
  }
  redisAppendFormattedCommand(redis, command.data(), command.size());
}

bool Receive(redisContext* redis) {
  void* reply = nullptr;
  if (redisGetReply(redis, &reply) != REDIS_OK) return false;
  const bool succeeded = static_cast<redisReply*>(reply)->type != REDIS_REPLY_ERROR;
  freeReplyObject(reply);
  return succeeded;
}

bool Pipeline(redisContext* redis, std::string_view name, const int64_t* keys, const Row* rows,
              int64_t count) {
  int64_t sent = 0;
  for (int64_t received = 0; received < count; received += kKeysPerCommand) {
    for (; sent < std::min(count, received + kCommandsInFlight * kKeysPerCommand);
         sent += kKeysPerCommand) {
      Send(redis, name, keys + sent, rows == nullptr ? nullptr : rows + sent,
           std::min(kKeysPerCommand, count - sent));
    }
    if (!Receive(redis)) return false;
  }
  return true;
}

struct Pooler {
  redisReplyObjectFunctions* defaults;
  const int64_t* offset;  // Of the current bag.
  Row* sum;               // Of the current bag.
  int64_t rows = 0;       // Added so far.
};

// Stands in for hiredis' allocation of a string.
void* AddRow(const redisReadTask* task, char* bytes, size_t size) {
  Pooler& pooler = *static_cast<Pooler*>(task->privdata);
  if (task->parent == nullptr || size != sizeof(Row)) {
    return pooler.defaults->createString(task, bytes, size);
  }
  for (; pooler.offset[1] == pooler.rows; ++pooler.offset) ++pooler.sum;
  Row row;
  std::memcpy(&row, bytes, sizeof row);
  Row& sum = *pooler.sum;
  for (size_t i = 0; i < row.size(); ++i) sum[i] += row[i];
  ++pooler.rows;
  return &pooler;  // Null would mean failure.
}

}  // namespace

// Null while Redis does not listen.
extern "C" redisContext* Connect(int port) {
  redisContext* redis = redisConnect("127.0.0.1", port);
  if (redis == nullptr || redis->err == 0) return redis;
  redisFree(redis);
  return nullptr;
}

extern "C" bool SetRows(redisContext* redis, const int64_t* keys, const Row* rows, int64_t count) {
  return Pipeline(redis, "MSET", keys, rows, count);
}

// Bag b is keys[offsets[b], offsets[b + 1]). Returns whether Redis had every row.
extern "C" bool SumBags(redisContext* redis, const int64_t* keys, const int64_t* offsets,
                        int64_t bags, Row* sums) {
  std::fill_n(sums, bags, Row{});
  Pooler pooler{.defaults = redis->reader->fn, .offset = offsets, .sum = sums};
  redisReplyObjectFunctions functions = *pooler.defaults;
  functions.createString = AddRow;
  redis->reader->fn = &functions;
  redis->reader->privdata = &pooler;
  const bool succeeded = Pipeline(redis, "MGET", keys, nullptr, offsets[bags]);
  redis->reader->fn = pooler.defaults;
  redis->reader->privdata = nullptr;
  return succeeded && pooler.rows == offsets[bags];
}
