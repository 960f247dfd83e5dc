// The client that a user of Redis could write, for redis_peer.py: pipelined MGET through hiredis,
// with each row added to its bag straight from the read buffer. A key is a row's 8-byte number.
#include <hiredis/hiredis.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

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

// As SumBags, for many threads on one connection, of which a process may have only one. Whatever
// queues while a pipeline is out goes as the next one, which its first caller sends.
extern "C" bool SumBagsMerged(redisContext* redis, const int64_t* keys, const int64_t* offsets,
                              int64_t bags, Row* sums) {
  struct Batch {
    std::vector<int64_t> keys;
    std::vector<int64_t> offsets = {0};
    std::unique_ptr<Row[]> sums;
    std::condition_variable changed;
    bool ended = false;
    bool succeeded = false;
  };
  static std::mutex connection;  // Is held while a pipeline is out.
  static std::mutex mutex;       // Guards `queued`, and each batch's `ended`.
  static std::shared_ptr<Batch> queued;

  std::unique_lock lock(mutex);
  if (!queued) queued = std::make_shared<Batch>();
  const std::shared_ptr<Batch> batch = queued;
  const int64_t first_bag = std::ssize(batch->offsets) - 1;
  for (int64_t bag = 1; bag <= bags; ++bag) {
    batch->offsets.push_back(std::ssize(batch->keys) + offsets[bag]);
  }
  batch->keys.insert(batch->keys.end(), keys, keys + offsets[bags]);
  if (first_bag == 0) {
    lock.unlock();
    const std::lock_guard sending(connection);
    lock.lock();
    queued = nullptr;
    lock.unlock();
    const int64_t all_bags = std::ssize(batch->offsets) - 1;
    batch->sums = std::make_unique_for_overwrite<Row[]>(all_bags);
    batch->succeeded =
        SumBags(redis, batch->keys.data(), batch->offsets.data(), all_bags, batch->sums.get());
    lock.lock();
    batch->ended = true;
  }
  batch->changed.wait(lock, [&] { return batch->ended; });
  lock.unlock();
  if (first_bag == 0) batch->changed.notify_all();
  std::copy_n(&batch->sums[first_bag], bags, sums);
  return batch->succeeded;
}

// Each thread asks for one of the `samples` in `keys` after another. Returns how many they got, or
// 0 if one failed.
extern "C" int64_t RunCallers(redisContext* redis, const int64_t* keys, int64_t samples,
                              const int64_t* offsets, int64_t bags, int64_t threads,
                              double seconds) {
  std::atomic<int64_t> asked = 0;
  std::atomic<bool> failed = false;
  std::vector<std::jthread> callers;
  while (std::ssize(callers) < threads) {
    callers.emplace_back([&](const std::stop_token& stop) {
      std::vector<Row> sums(bags);
      while (!stop.stop_requested()) {
        const int64_t* sample = keys + asked++ % samples * offsets[bags];
        if (!SumBagsMerged(redis, sample, offsets, bags, sums.data())) failed = true;
      }
    });
  }
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  for (std::jthread& caller : callers) caller.request_stop();
  callers.clear();
  return failed ? 0 : asked.load();
}
