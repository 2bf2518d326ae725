// LoRA adapters, and the folders that bring one. docs/adapters.md says what is followed.
#pragma once

#include "import/model_source.h"
#include "import/models/importers.h"

namespace planish::importer::models {

/// Gives `model` the terms and the tensors of the adapter that `name` names, as `find_model` takes names. Throws
/// FormatError if that is no adapter, or does not fit the model.
void apply_adapter(const std::string& name, ImportedModel& model);

/// The same for the adapter at the top of a repository. `name` is for messages.
void apply_adapter(const Repository& repository, const std::string& name, ImportedModel& model);

/// The model of a repository that has an adapter and no weights. It has the adapter's tokenizer, if there is one.
ImportedModel import_adapter_alone(const Repository& repository, const std::string& name);

}  // namespace planish::importer::models
