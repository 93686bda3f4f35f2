#include <vistape/data/formats/json.h>

#include "starting_point.h"

namespace vt::cli {
namespace {

using detail::Json;

// An optional flag is one for which 0 is a value. It is saved only if it was given.
template <class Visitor>
void visit_saved_flags(Setup& setup, TrainFlags& flags, const Visitor& visit) {
  visit("crop", flags.crop);
  visit("batch", flags.batch);
  visit("lr", flags.lr);
  visit("optimizer", flags.optimizer);
  visit("accumulate", flags.accumulate);
  visit("freeze", flags.freeze);
  visit("freeze_norm", flags.freeze_norm);
  visit("samples", flags.samples);
  visit("no_augment", flags.no_augment);
  visit("no_mirror", flags.no_mirror);
  visit("seed", setup.seed);
  visit("precision", setup.precision);
  visit("deterministic", setup.deterministic);
  visit("validation", flags.validation);
  visit("cache_gb", flags.cache_gb);
  visit("weight_decay", flags.weight_decay);
  visit("ema", flags.ema);
}

}  // namespace

std::string flags_as_json(Setup setup, TrainFlags flags) {
  setup.seed = setup.seed.value_or(0);
  Json saved = {{"steps", flags.steps}, {"minutes", flags.minutes}};
  for (const auto& [name, data] : {std::pair("data", flags.data), {"validate", flags.validate}}) {
    const bool is_path = !data.empty() && data != "synthetic";
    saved[name] = detail::json_of_name(is_path ? std::filesystem::absolute(data).string() : data);
  }
  saved["unchecked"] = flags.unchecked;
  saved["splits_by_place"] = flags.splits_by_place;
  if (flags.held_out) {
    Json& names = saved["held_out"] = Json::array();
    for (const std::string& name : *flags.held_out) names.push_back(detail::json_of_name(name));
  }
  visit_saved_flags(setup, flags, [&]<class T>(const char* name, const T& value) {
    if constexpr (!requires { value.has_value(); }) {
      saved[name] = value;
    } else if (value) {
      saved[name] = *value;
    }
  });
  return detail::json_text(saved);
}

bool fill_in_flags(const std::string& source, const TensorFile& checkpoint, Setup& setup,
                   TrainFlags& flags) {
  require(checkpoint.metadata.contains("training"), source,
          "holds weights alone; start from them with --init");
  const Json saved = detail::parse_json(source, checkpoint.metadata.at("training"));
  const auto fill_in = [&]<class T>(const char* name, T& value) {
    if constexpr (!requires { value.has_value(); }) {
      if (value == T()) value = saved.value(name, value);
    } else if (!value && saved.contains(name)) {
      saved[name].get_to(value.emplace());
    }
  };
  try {
    visit_saved_flags(setup, flags, fill_in);
    bool has_same_data = true;
    for (const auto& [name, data] :
         {std::pair("data", &flags.data), {"validate", &flags.validate}}) {
      const std::string before = saved.contains(name) ? detail::name_in_json(saved[name]) : "";
      std::error_code ignored;
      if (data->empty()) *data = before;
      has_same_data &= *data == before || std::filesystem::equivalent(*data, before, ignored);
    }
    // The first release saved none of these, and its runs go on as they began.
    flags.unchecked |= has_same_data && saved.value("unchecked", true);
    flags.splits_by_place = saved.value("splits_by_place", true);
    if (saved.contains("held_out")) {
      flags.held_out.emplace();
      for (const Json& name : saved["held_out"])
        flags.held_out->push_back(detail::name_in_json(name));
    }
    if (flags.steps == 0 && flags.minutes == 0) {
      fill_in("steps", flags.steps);
      fill_in("minutes", flags.minutes);
    }
    return saved.at("steps") == flags.steps && saved.at("minutes") == flags.minutes;
  } catch (const Json::exception& error) {
    fail(source, "its metadata 'training' is not as vistape writes it: ", error.what());
  }
}

}  // namespace vt::cli
