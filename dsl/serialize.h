// Formulas, algorithms and schedules as JSON.
#pragma once

#include <kintile/schedule.h>

#include "support/json.h"

namespace kintile {

Json to_json(const Expr& expr);
Json to_json(const Algorithm& algorithm);
Json to_json(const Schedule& schedule);
/// Reads what `to_json` writes, where it is a part of a file.
Algorithm algorithm_from(const JsonValue& json);
/// A formula that may use the sizes of these dims.
Expr expr_from(const JsonValue& json, const std::vector<Dim>& dims);
/// Reads the list that `to_json` puts under "calls".
Schedule schedule_from_calls(const JsonValue& calls, const Algorithm& algorithm);

}  // namespace kintile
