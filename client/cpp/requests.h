// What a Client sends; embag/api/requests.h defines the fields. A Client method copies the
// request's names and arrays before it returns.
#pragma once

#include "embag/api/requests.h"

namespace embag::client {

using api::Feature;
using api::GatherNDRequest;
using api::GatherRequest;
using api::LookupRequest;
using api::ReduceRowsRequest;
using api::Rows;
using api::RowUpdate;
using api::SampleKeysRequest;
using api::ScoreRequest;
using api::Sequence;
using api::UpdateRowsRequest;

}  // namespace embag::client
