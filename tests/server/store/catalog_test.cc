#include "server/engine/storage/model.h"

#include <memory>
#include <string>
#include <vector>

#include "tests/support/status_matchers.h"

namespace embag {
namespace {

using enum absl::StatusCode;

// Each letter of `table_names` is a table.
std::shared_ptr<Model> MakeModel(const char* name, const std::string& table_names = "",
                                 uint64_t version = 5) {
  std::vector<TableSchema> tables;
  for (const char letter : table_names) tables.push_back({.name = {letter}});
  return std::make_shared<Model>(
      ModelOrigin{name, version}, tables,
      std::vector(tables.size(), Table{.store = std::make_shared<RowStore>(LoadedRows{})}));
}

TEST(Model, FindsTablesAndNamesAFewWhenItCannot) {
  const auto model = MakeModel("m", "abcdefg");
  EXPECT_EQ(model->FindTable("c").value(), &model->tables()[2]);
  EXPECT_THAT(model->FindTable("x"),
              FailsWith(kNotFound, R"(no table "x"; it has "a", "b", "c", "d", "e" and 2 more)"));
}

TEST(Catalog, IsUnavailableUntilOpened) {
  Catalog catalog;
  catalog.Put({{MakeModel("m")}});
  EXPECT_THAT(catalog.Find("m", 0).status(), FailsWith(kUnavailable, "loading"));
  EXPECT_THAT(catalog.List().status(), FailsWith(kUnavailable, "loading"));
}

TEST(Catalog, FindsAndListsByNameAndNoNamePicksTheOnlyModel) {
  Catalog catalog;
  catalog.Open();
  catalog.Put({{MakeModel("c")}});
  EXPECT_EQ(catalog.Find("", 0).value()->name(), "c");
  catalog.Put({{MakeModel("a")}});
  EXPECT_EQ(catalog.List().value().front().versions[0].schema->name(), "a");
  EXPECT_EQ(catalog.Find("c", 0).value()->name(), "c");
  EXPECT_THAT(catalog.Find("b", 0).status(),
              FailsWith(kNotFound, R"("b"; the server has "a", "c")"));
  EXPECT_THAT(catalog.Find("", 0).status(), FailsWith(kInvalidArgument, R"(one of "a", "c")"));
}

TEST(ServedModel, TheCurrentVersionNeedNotBeTheHighest) {
  const ServedModel served{.versions = {MakeModel("a", "", 3), MakeModel("a", "", 5)},
                           .current_version = 3};
  EXPECT_EQ(served.Find(0).value()->version(), 3);
  EXPECT_EQ(served.Find(5).value()->version(), 5);
  EXPECT_THAT(served.Find(4), FailsWith(kUnavailable, "current version is 3"));
}

TEST(ServedModel, OnlyANewerVersionIsWorthARetry) {
  const ServedModel served{{MakeModel("a", "", 3), MakeModel("a", "", 5)}};
  EXPECT_EQ(served.Find(0).value()->version(), 5);
  EXPECT_EQ(served.Find(3).value()->version(), 3);
  EXPECT_THAT(served.Find(4), FailsWith(kNotFound, "current version is 5"));
  EXPECT_THAT(served.Find(6), FailsWith(kUnavailable, "current version is 5"));
}

}  // namespace
}  // namespace embag
